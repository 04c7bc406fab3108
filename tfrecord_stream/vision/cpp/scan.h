// Turns the coded data of a sequential JPEG into coefficients, for chosen MCUs only.
//
// An MCU (minimum coded unit) is the blocks of all components for one tile of the image. Nothing
// tells where one starts but the end of the one before, so those outside the crop must be walked
// too. The walk reads only their lengths, and jumps to a restart marker where there is one.
#pragma once

#include <array>

#include "codes.h"
#include "image.h"
#include "lanes.h"
#include "segments.h"

namespace tfs::vision {

// Large, and meant to be reused from image to image.
class ScanDecoder {
 public:
  // In MCUs.
  struct Extent {
    size_t total;
    size_t needed;            // About how many come before the end of the crop.
    size_t restart_interval;  // 0: none.
  };

  // Fill them in before `start`.
  Codes codes;

  void start(Bytes scan, const Extent& extent);

  // Writes MCU number `mcu` into zeroed blocks; numbers must ascend. False: the data is damaged,
  // and `start` must come next.
  bool decode(size_t mcu, Block* blocks) noexcept;

 private:
  // Without `blocks`, these skip an MCU.
  bool next(Block* blocks);
  void copy(const Lanes::Mcu& mcu, Block* blocks);
  template <bool kKeep>
  bool read(Block* blocks);
  bool read_portably(Block* blocks);
  bool read_with_bmi2(Block* blocks);

  // Whether it had the lanes read on from here.
  bool read_ahead();

  Segments segments_;
  Extent extent_{};
  Lanes lanes_;
  bool uses_lanes_ = false;

  const uint8_t* segment_ = nullptr;
  size_t position_ = 0, end_ = 0;  // In the segment, in bits.
  size_t next_mcu_ = 0;
  size_t next_restart_ = 0;
  std::array<uint32_t, kMaxComponents> last_dc_;
};

}  // namespace tfs::vision
