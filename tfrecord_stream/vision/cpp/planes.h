// The pixels that augmentation works on, and its kernels. Each equals Pillow's, unless it says
// otherwise. They are plain loops over one channel at a time, which compilers vectorise.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "../../_codec/cpp/cpu.h"
#include "image.h"

namespace tfs::vision {

// Some loops take so many pixels at once, and may run that far past the end of a row.
constexpr int kBlock = 32;

// One image, with its channels apart. It keeps its memory for the next.
class Planes {
 public:
  void reshape(Size new_size, int new_channels) {
    size = new_size, channels = new_channels;
    bytes_.resize(std::max(bytes_.size(), channels * (area() + kBlock)));
  }

  size_t area() const { return size_t{1} * size.height * size.width; }
  // The channels without alpha.
  int colours() const { return channels < kRgb ? 1 : kRgb; }
  uint8_t* row(int channel, size_t number = 0) {
    return &bytes_[channel * (area() + kBlock) + number * size.width];
  }

  Size size{};
  int channels = 0;

 private:
  std::vector<uint8_t> bytes_;
};

// Rounds towards zero, as Pillow does.
TFS_INLINE uint8_t to_level(float value) {
  return static_cast<uint8_t>(std::min(std::max(static_cast<int>(value), 0), 255));
}

#if TFS_X86_64
template <typename Loops>
TFS_TARGET("avx2") TFS_FLATTEN void with_avx2(Loops loops) {
  loops();
}

template <typename Loops>
TFS_TARGET("avx512f,avx512bw") TFS_FLATTEN void with_avx512(Loops loops) {
  loops();
}
#endif

// Runs the loops as compiled for the widest vectors that the processor has. All give equal results.
template <typename Loops>
void vectorised(Loops loops) {
#if TFS_X86_64
  if (cpu::has_wide_vectors()) return with_avx512(loops);
  if (cpu::has_vectors()) return with_avx2(loops);
#endif
  loops();
}

// In levels.cpp, for one channel.
using Table = std::array<uint8_t, 256>;
void look_up(uint8_t* values, size_t count, const Table& table);
Table stretching(const uint8_t* values, size_t count);
Table equalising(const uint8_t* values, size_t count);
// A factor of 0 gives the base, and one of 1 the values.
void blend(uint8_t* values, size_t count, const uint8_t* base, float factor);
int mean_of(const uint8_t* values, size_t count);

// In colours.cpp. The first two need RGB.
void to_luma(Planes& image, uint8_t* luma);
void turn_hue(Planes& image, int steps_of_256);
// As timm's RandomErasing, with the noise scaled back by ImageNet's mean and deviation.
void erase(Planes& image, Span rows, Span columns, uint64_t seed);

// In convolve.cpp.
void smooth(const uint8_t* values, Size size, uint8_t* out);
// As torchvision's, with a kernel that reaches three sigmas to each side.
void blur(const uint8_t* values, Size size, double sigma, uint8_t* out);

// In warp.cpp. The matrix leads from the output's (x, y, 1) to the source's (x, y). With 1, 2 and 4
// taps it is nearest, bilinear and bicubic.
void warp(Planes& image, const double* matrix, int taps, const uint8_t* fill, Planes& scratch);

}  // namespace tfs::vision
