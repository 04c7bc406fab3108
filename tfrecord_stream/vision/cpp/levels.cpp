// Kernels that change each value of one channel by itself.
#include "planes.h"

namespace tfs::vision {
namespace {

Table unchanged() {
  Table table;
  for (int level = 0; level < 256; ++level) table[level] = static_cast<uint8_t>(level);
  return table;
}

}  // namespace

void look_up(uint8_t* values, size_t count, const Table& table) {
  for (size_t at = 0; at < count; ++at) values[at] = table[values[at]];
}

Table stretching(const uint8_t* values, size_t count) {
  std::array<uint8_t, 2> ends;
  vectorised([=, &ends] {
    uint8_t least = 255, most = 0;
    for (size_t at = 0; at < count; ++at) {
      const uint8_t value = values[at];
      least = value < least ? value : least, most = value > most ? value : most;
    }
    ends = {least, most};
  });
  const auto [least, most] = ends;
  Table table = unchanged();
  if (least >= most) return table;
  const double scale = 255.0 / (most - least), offset = -least * scale;
  for (uint8_t& level : table) level = to_level(static_cast<float>(int(level * scale + offset)));
  return table;
}

Table equalising(const uint8_t* values, size_t count) {
  // Neighbours are often equal, and would wait for each other in one histogram.
  uint32_t parts[4][256] = {};
  for (size_t at = 0; at < count; ++at) ++parts[at % 4][values[at]];
  size_t counts[256], brightest = 0;
  for (int level = 0; level < 256; ++level) {
    counts[level] = parts[0][level] + parts[1][level] + parts[2][level] + parts[3][level];
    if (counts[level]) brightest = counts[level];
  }
  const size_t step = (count - brightest) / 255;
  Table table = unchanged();
  for (size_t level = 0, below = step / 2; step && level < 256; below += counts[level++]) {
    table[level] = static_cast<uint8_t>(std::min<size_t>(below / step, 255));
  }
  return table;
}

void blend(uint8_t* values, size_t count, const uint8_t* base, float factor) {
  vectorised([=] {
    uint8_t* const out = values;
    const uint8_t* const from = base;
    const float share = factor;
    for (size_t at = 0, end = count; at < end; ++at) {
      out[at] = to_level(from[at] + share * (out[at] - from[at]));
    }
  });
}

int mean_of(const uint8_t* values, size_t count) {
  uint64_t sum = 0;
  vectorised([=, &sum] {
    constexpr size_t kRun = 1 << 20;  // Its sum fits 32 bits.
    for (size_t first = 0; first < count; first += kRun) {
      uint32_t part = 0;
      for (size_t at = first; at < std::min(first + kRun, count); ++at) part += values[at];
      sum += part;
    }
  });
  return static_cast<int>((2 * sum + count) / (2 * count));
}

}  // namespace tfs::vision
