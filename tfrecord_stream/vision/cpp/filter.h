// The weights of an antialiased resize along one axis, as Pillow defines them.
#pragma once

#include <vector>

#include "image.h"

namespace tfs::vision {

// The weights of an output pixel sum to exactly 1 << kWeightBits, so flat colour stays flat.
constexpr int kWeightBits = 14;
constexpr int kHalfWeight = 1 << (kWeightBits - 1);
// Kernels read weights in groups of this many.
constexpr int kTapGroup = 4;

struct Filter {
  // For an output of `size` pixels, from a source that the JPEG decoder has shrunk by `shrink`.
  Filter(const Axis& axis, Interpolation interpolation, int shrink, int size, bool flip);

  int size() const { return static_cast<int>(inputs.size()); }
  const int16_t* weights_of(int output) const { return &weights[size_t{1} * output * taps]; }

  Span target;                   // The output without its padding. The filter makes only these.
  std::vector<Span> inputs;      // For each output pixel.
  bool copies;                   // Whether the outputs are just the source's pixels.
  Span source;                   // All of the inputs.
  int taps;                      // A multiple of kTapGroup.
  std::vector<int16_t> weights;  // `taps` for each output pixel, padded with zeros.
};

}  // namespace tfs::vision
