// Resizes rows as they are decoded. It holds only those under the filter, which stay in cache.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "filter.h"
#include "kernels.h"

namespace tfs::vision {

// For any number of images with one crop, on one thread at a time.
class Resizer {
 public:
  // The crop must fit an output of `size`. The source is shrunk by `shrink` already.
  Resizer(const Crop& crop, Interpolation interpolation, int shrink, Size size, bool vectorise);
  Resizer(const Resizer&) = delete;
  Resizer& operator=(const Resizer&) = delete;

  // What it needs of the source.
  Span rows() const { return rows_.source; }
  Span columns() const { return columns_.source; }

  // `read_row` writes the RGB pixels `held` of the next row, starting with the first of rows().
  void run(const std::function<void(uint8_t*)>& read_row, Span held, uint8_t* out);

 private:
  Size size_;
  Filter rows_;
  Filter columns_;
  bool columns_first_;
  std::unique_ptr<Kernels> kernels_;
  std::vector<uint8_t> ring_;  // The rows under the filter.
  std::vector<uint8_t> line_;  // One row between two stages.
};

}  // namespace tfs::vision
