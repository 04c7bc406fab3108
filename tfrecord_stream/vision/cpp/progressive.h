// Turns the AC scans of a progressive JPEG into coefficients, for chosen blocks only.
//
// How many bits a block takes in a later scan depends on which of its coefficients are not zero by
// then. One word for each block keeps that, so a scan need not look at the 63 coefficients one by
// one, and those of a block outside the crop are never written.
#pragma once

#include <array>
#include <vector>

#include "bit_reader.h"
#include "codes.h"
#include "image.h"
#include "segments.h"

namespace tfs::vision {

// Large, and meant to be reused from image to image.
class ProgressiveDecoder {
 public:
  struct Scan {
    int component;
    size_t blocks;
    size_t restart_interval;  // 0: none.
    int first, last;          // Its band of coefficients, in zigzag order.
    int shift;                // The lowest bit that it gives.
    bool refines;             // Whether an earlier scan gave the bits above that one.
  };

  // Build it before each `start`, with runs.
  SymbolTable table;

  void start_image();
  // Returns how many of the bytes belong to the scan.
  size_t start(Bytes data, const Scan& scan);
  // Takes the scan's next block, which is null if it is not wanted. False: the data is damaged.
  bool decode(int16_t* block) noexcept;

 private:
  bool next_segment();
  bool read_first(BitReader& reader, uint64_t& known, int16_t* block);
  bool refine(BitReader& reader, uint64_t& known, int16_t* block);

  Scan scan_{};
  uint64_t band_ = 0;
  // For each component and block, a bit for each coefficient that is not zero, in zigzag order.
  std::array<std::vector<uint64_t>, kMaxComponents> known_;
  uint64_t* next_known_ = nullptr;

  Segments segments_;
  size_t segment_ = 0, left_in_segment_ = 0;
  const uint8_t* data_ = nullptr;
  size_t position_ = 0, end_ = 0;  // In the segment, in bits.
  unsigned empty_blocks_ = 0;      // Those still to come that get no new coefficient.
};

}  // namespace tfs::vision
