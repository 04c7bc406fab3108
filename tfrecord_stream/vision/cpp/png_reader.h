// Reads the rows of a PNG, of any colour type and depth. Every method may throw BrokenImage.
#pragma once

#include <array>
#include <vector>

#include "channels.h"
#include "inflate.h"
#include "png_chunks.h"

namespace tfs::vision {

// For one thread at a time. It keeps its memory from one image to the next.
class PngReader {
 public:
  // Inflates the whole image, and checks it. The chunks' data must outlive the reading.
  void start(PngChunks chunks);

  // Rows must be asked for in ascending order, and each lasts until the next call.
  // The stored numbers: a palette's ids, and levels of 1, 2 or 4 bits in a byte each.
  Pixels stored(int row);
  // What those stand for, with an alpha channel if anything is transparent.
  Pixels colours(int row);

 private:
  // The pixels that one pass of an image holds. Without interlacing there is one pass.
  struct Pass {
    int top, left, row_step, column_step;

    Size size_in(Size image) const;
  };

  size_t packed_bytes(int pixels) const;
  const uint8_t* unpacked(const uint8_t* row, int pixels);
  void deinterlace(const Pass& pass, uint8_t*& next);
  void fill_table(const PngChunks& chunks);

  Header header_{};
  bool is_interlaced_ = false;
  int sample_bytes_ = 1;
  Inflater inflater_;
  uint8_t* filtered_ = nullptr;
  int unfiltered_rows_ = 0;
  // The colour of each id or small level, with room for any number of channels.
  std::array<std::array<uint8_t, kMaxChannels>, 256> table_;
  int table_channels_ = 0;  // 0: the stored numbers are colours.
  std::vector<uint8_t> transparent_;  // One pixel, or none.
  std::vector<uint8_t> joined_, whole_, unpacked_, coloured_;
};

}  // namespace tfs::vision
