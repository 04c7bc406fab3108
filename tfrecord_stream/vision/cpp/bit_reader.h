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

  BitReader(const uint8_t* data, size_t position) : next_(data + position / 8) {
    refill();
    drop(position % 8);
  }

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

  // In bits.
  size_t position(const uint8_t* data) const { return (next_ - data) * size_t{8} - count_; }

 private:
  const uint8_t* next_;
  uint64_t bits_ = 0;
  unsigned count_ = 0;
};

}  // namespace tfs::vision
