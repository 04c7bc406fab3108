// The two passes of a resize. Every implementation gives exactly the same bytes.
#pragma once

#include <memory>

#include "../../_codec/cpp/cpu.h"
#include "filter.h"

namespace tfs::vision {

// Kernels may read and write this far beyond the bytes of a source row or a blended row.
constexpr size_t kRowPadding = 32;

// The portable implementation, and the base of the vectorised ones.
class Kernels {
 public:
  // `columns` must outlive this.
  Kernels(const Filter& columns, int channels) : columns_(columns), channels_(channels) {}
  virtual ~Kernels() = default;

  // The weighted sum of an even number of rows.
  virtual void blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
                     uint8_t* blended) const;

  // Resizes a row that starts at the filter's first source pixel. `out` needs no padding, and
  // `blended` needs room for the filter's zero weights.
  virtual void resize(const uint8_t* blended, uint8_t* out) const { resize_from(0, blended, out); }

 protected:
  void resize_from(int first, const uint8_t* blended, uint8_t* out) const;

  const Filter& columns_;
  int channels_;
};

// Null on a processor with neither AVX2 nor NEON. Their second pass is vectorised only for RGB.
std::unique_ptr<Kernels> vector_kernels(const Filter& columns, int channels);

}  // namespace tfs::vision
