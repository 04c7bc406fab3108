// Turns the coded data of a sequential JPEG into coefficients, for chosen MCUs only.
//
// An MCU (minimum coded unit) is the blocks of all components for one tile of the image. Nothing
// tells where one starts but the end of the one before, so those outside the crop must be walked
// too. The walk reads only their lengths, and jumps to a restart marker where there is one.
#pragma once

#include <array>

#include "bit_reader.h"
#include "huffman.h"
#include "image.h"
#include "segments.h"

namespace tfs::vision {

using Block = int16_t[kLastCoefficient + 1];

// Large, and meant to be reused from image to image.
class ScanDecoder {
 public:
  static constexpr int kMaxBlocks = 10;
  static constexpr int kMaxComponents = 4;
  static constexpr int kMaxTables = 4;

  // How one block of each MCU is coded.
  struct Coding {
    int component;
    int dc_table;
    int ac_table;
  };

  std::array<SymbolTable, kMaxTables> dc_tables;
  std::array<PairTable, kMaxTables> ac_tables;

  // The tables that `codings` names must be built. A `restart_interval` of 0 means none.
  void start(Bytes scan, const Coding* codings, int blocks, size_t restart_interval);

  // Writes MCU number `mcu` into zeroed blocks; numbers must ascend. False: the data is damaged,
  // and `start` must come next.
  bool decode(size_t mcu, Block* const* blocks) noexcept;

 private:
  bool decode_with_bmi2(size_t mcu, Block* const* blocks);
  bool seek_and_read(size_t mcu, Block* const* blocks);
  template <bool kKeep>
  bool read_mcu(BitReader& reader, Block* const* blocks);

  Segments segments_;
  std::array<Coding, kMaxBlocks> codings_;
  int blocks_ = 0;
  size_t interval_ = 0;

  BitReader reader_;
  const uint8_t* segment_end_ = nullptr;
  size_t next_mcu_ = 0;
  size_t next_restart_ = 0;
  std::array<uint32_t, kMaxComponents> last_dc_;
};

}  // namespace tfs::vision
