// How the MCUs of a sequential JPEG are coded.
#pragma once

#include <array>

#include "huffman.h"

namespace tfs::vision {

constexpr int kMaxBlocks = 10;
constexpr int kMaxComponents = 4;
constexpr int kMaxTables = 4;

using Block = int16_t[kLastCoefficient + 1];

// From the zigzag order of the file to the block's. A step past the end lands on the last
// coefficient, as in libjpeg; the end of a block writes its zero there.
inline constexpr auto kZigzag = [] {
  std::array<uint8_t, 2 * (kLastCoefficient + 1)> places{};
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step;
      const int column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = static_cast<uint8_t>(row * 8 + column);
    }
  }
  while (next < places.size()) places[next++] = kLastCoefficient;
  return places;
}();

// Of one block of each MCU.
struct Coding {
  int component;
  int dc_table;
  int ac_table;
};

struct Codes {
  int blocks = 0;
  std::array<Coding, kMaxBlocks> codings;
  // Those that `codings` names must be built.
  std::array<SymbolTable, kMaxTables> dc_tables;
  std::array<PairTable, kMaxTables> ac_tables;
};

}  // namespace tfs::vision
