// Reads bits, the most significant first. It checks no bounds: its owner pads the buffer.
#pragma once

#include <cstdint>
#include <cstring>

#include "../../_codec/cpp/platform.h"

namespace tfs::vision {

class BitReader {
 public:
  // The bits that may be taken after a refill.
  static constexpr int kRefillBits = 56;

  BitReader() = default;
  explicit BitReader(const uint8_t* data) : next_(data) { refill(); }

  void refill() {
    uint64_t word;
    std::memcpy(&word, next_, sizeof word);
#if !defined(__BYTE_ORDER__) || __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = swap_bytes(word);
#endif
    bits_ |= word >> count_;
    next_ += (63 - count_) >> 3;
    count_ |= kRefillBits;
  }

  // `count` is at least 1.
  uint64_t peek(unsigned count) const { return bits_ >> ((0 - count) & 63); }

  void drop(unsigned count) {
    bits_ <<= count;
    count_ -= count;
  }

  // Whether any dropped bit lay at or after `end`.
  bool passed(const uint8_t* end) const { return (next_ - end) * 8 > int64_t{count_}; }

 private:
  const uint8_t* next_ = nullptr;
  uint64_t bits_ = 0;
  unsigned count_ = 0;
};

}  // namespace tfs::vision
