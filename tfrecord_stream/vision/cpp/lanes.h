// Decodes a stretch of a scan ahead of ScanDecoder, from 16 places at once. For x86-64 only.
//
// Only the first lane knows where an MCU starts. The others guess, and read nonsense until they
// happen to end an MCU where a true one ends, which Huffman codes soon do. What follows an MCU's
// start depends on nothing before it, so an MCU that a lane began at the right bit is right. Any
// other, and any that is damaged, is left to ScanDecoder.
#pragma once

#include <array>

#include "../../_codec/cpp/platform.h"
#include "lane_tables.h"

namespace tfs::vision {

// Large, and meant to be reused from image to image. Positions are in bits.
class Lanes {
 public:
  static constexpr int kCount = 16;
  // Less than this is read faster in one piece.
  static constexpr size_t kMinLength = kCount * 512 * 8;
  // A burst gives each lane up to kCount coefficients.
  static constexpr size_t kMaxBursts = 512;
  // This many bytes may be read beyond the end of the data.
  static constexpr size_t kOverread = 32;

  struct Coefficient {
    uint16_t place;  // Among all of its MCU's coefficients.
    int16_t value;
  };

  // A block is the difference of its DC, then its position, then those of its AC that are not
  // zero. The position has the DC's place, and counts from the lane's origin.
  struct Lane {
    size_t position_of(size_t block) const {
      return origin + static_cast<uint16_t>(coefficients[starts[block] + 1].value);
    }

    size_t origin;
    size_t trusted;  // No step failed from here on.
    size_t next;     // The first block that `find` has not passed.
    size_t block_count;
    Coefficient coefficients[kMaxBursts * kCount];
    // Of each block among the coefficients. A block has at least two steps, of two places each.
    uint32_t starts[kMaxBursts * kCount / 4 + kCount];
  };

  struct Mcu {
    const Coefficient* coefficients;
    const uint32_t* starts;  // Of its blocks, and of the block after them.
    size_t end;
  };

  // Whether the processor can run the lanes, and these codes let them find their way.
  static bool suit(const Codes& codes);

  // Forgets what was read.
  void clear() {
    current_ = kCount;
    covered_ = 0;
  }

  // Where the last reading was meant to end. Reading again before there could take quadratic time.
  size_t covered() const { return covered_; }

  // Reads about `length` bits, or as many as it has room for, from an MCU's start. `end` is the end
  // of the data.
  void read(const Codes& codes, const uint8_t* data, size_t position, size_t length, size_t end);

  // Whether a lane has the MCU that starts here. Positions must ascend.
  bool find(size_t position, Mcu& mcu) {
    for (; current_ < kCount; ++current_) {
      Lane& lane = lanes_[current_];
      for (; lane.next + blocks_ < lane.block_count; lane.next += blocks_) {
        const size_t start = lane.position_of(lane.next);
        if (start > position) return false;
        if (start < position || start < lane.trusted) continue;
        mcu = {lane.coefficients, &lane.starts[lane.next], lane.position_of(lane.next + blocks_)};
        lane.next += blocks_;
        return true;
      }
    }
    return false;
  }

 private:
  LaneTables tables_;
  std::array<Lane, kCount> lanes_;
  size_t blocks_ = 0;
  size_t covered_ = 0;
  int current_ = kCount;
};

}  // namespace tfs::vision
