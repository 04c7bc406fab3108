// Resizes rows as they are decoded. It holds only those under the filter, which stay in cache.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "filter.h"
#include "kernels.h"

namespace tfs::vision {

// Writes the next row of the source, as wide as was agreed.
using RowReader = std::function<void(uint8_t*)>;

// For any number of images with one crop, on one thread at a time.
class Resizer {
 public:
  // The crop must fit an output of `size`. The source is shrunk by `shrink` already.
  Resizer(const Crop& crop, Interpolation interpolation, int shrink, Size size, int channels,
          bool vectorise);
  Resizer(const Resizer&) = delete;
  Resizer& operator=(const Resizer&) = delete;

  // What it needs of the source.
  Span rows() const { return rows_.source; }
  Span columns() const { return columns_.source; }

  // `read_row` writes the pixels `held` of the next row, starting with the first of rows().
  void run(const RowReader& read_row, Span held, uint8_t* out);

 private:
  size_t bytes_of(int pixels) const { return static_cast<size_t>(channels_) * pixels; }

  Size size_;
  int channels_;
  Filter rows_;
  Filter columns_;
  bool columns_first_;
  std::unique_ptr<Kernels> kernels_;
  std::vector<uint8_t> ring_;  // The rows under the filter.
  std::vector<uint8_t> line_;  // One row between two stages.
};

// Stands in for a Resizer where a crop keeps its size. It has no weights to compute.
class Copier {
 public:
  static bool suits(const Crop& crop);
  // The crop must fit an output of `size`.
  Copier(const Crop& crop, Size size, int channels);

  Span rows() const { return rows_.source; }
  Span columns() const { return columns_.source; }
  void run(const RowReader& read_row, Span held, uint8_t* out) const;

 private:
  struct Part {
    Part(const Axis& axis, int size, bool flip);

    Span source;
    int target;  // Where it begins in the output.
  };

  Size size_;
  int channels_;
  bool flip_;
  Part rows_;
  Part columns_;
};

}  // namespace tfs::vision
