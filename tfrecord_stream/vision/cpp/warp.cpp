// Rotates, shears and shifts.
#include <cstring>

#include "planes.h"

namespace tfs::vision {
namespace {

constexpr int kMargin = 2;
// Keeps a flat colour from losing a level where the weights sum to a little less than 1.
constexpr float kSlack = 1.0f / 512;

// Repeats the outermost pixels, so that no tap needs a check.
void pad(Planes& image, Planes& padded) {
  const auto [height, width] = image.size;
  padded.reshape({height + 2 * kMargin, width + 2 * kMargin}, image.channels);
  for (int channel = 0; channel < image.channels; ++channel) {
    for (int row = 0; row < padded.size.height; ++row) {
      const uint8_t* const from = image.row(channel, std::clamp(row - kMargin, 0, height - 1));
      uint8_t* const to = std::fill_n(padded.row(channel, row), kMargin, from[0]);
      std::fill_n(std::copy_n(from, width, to), kMargin, from[width - 1]);
    }
  }
}

// Where a block of output pixels lies along one axis of the padded source.
template <int kTaps>
struct Taps {
  TFS_INLINE Taps(float start, float step, int length) {
    const float end = static_cast<float>(length);
    for (int i = 0; i < kBlock; ++i) {
      const float place = start + step * i;
      is_inside[i] = (place >= 0) & (place < end);
      const float shifted = std::min(std::max(place, 0.0f), end) + (kTaps == 1 ? 0 : 0.5f);
      const int whole = std::min(static_cast<int>(shifted), length);
      const float d = shifted - whole, e = 1 - d;
      first[i] = whole + kMargin - kTaps / 2;
      if constexpr (kTaps == 1) weights[0][i] = 1;
      if constexpr (kTaps == 2) weights[0][i] = e, weights[1][i] = d;
      if constexpr (kTaps == 4) {  // Pillow's warp takes a sharper spline than its resize.
        weights[0][i] = -d * e * e, weights[1][i] = e + d * e * e;
        weights[3][i] = -e * d * d, weights[2][i] = d + e * d * d;
      }
    }
  }

  int first[kBlock], is_inside[kBlock];
  float weights[kTaps][kBlock];
};

template <int kTaps>
TFS_INLINE void warp_row(Planes& padded, const double* m, const uint8_t* fill, int row, Planes& out) {
  const auto [height, width] = out.size;
  const size_t pitch = padded.size.width;
  for (int column = 0; column < width; column += kBlock) {
    const double x = column + 0.5, y = row + 0.5;
    const Taps<kTaps> across(float(m[0] * x + m[1] * y + m[2]), float(m[0]), width);
    const Taps<kTaps> down(float(m[3] * x + m[4] * y + m[5]), float(m[3]), height);
    int corners[kBlock];
    for (int i = 0; i < kBlock; ++i) corners[i] = down.first[i] * int(pitch) + across.first[i];
    for (int channel = 0; channel < out.channels; ++channel) {
      // One load takes all the taps of a line.
      uint32_t lines[kTaps][kBlock];
      const uint8_t* const source = padded.row(channel);
      for (int i = 0; i < kBlock; ++i) {
        for (int line = 0; line < kTaps; ++line) {
          std::memcpy(&lines[line][i], source + corners[i] + line * pitch, 4);
        }
      }
      uint8_t* const to = out.row(channel, row) + column;
      const float outside = fill[channel];
      for (int i = 0; i < kBlock; ++i) {
        float sum = kSlack;
        for (int line = 0; line < kTaps; ++line) {
          float part = 0;
          for (int tap = 0; tap < kTaps; ++tap) {
            part += across.weights[tap][i] * static_cast<int>(lines[line][i] >> 8 * tap & 255);
          }
          sum += down.weights[line][i] * part;
        }
        to[i] = to_level(across.is_inside[i] & down.is_inside[i] ? sum : outside);
      }
    }
  }
}

}  // namespace

void warp(Planes& image, const double* matrix, int taps, const uint8_t* fill, Planes& scratch) {
  pad(image, scratch);
  vectorised([&] {
    for (int row = 0; row < image.size.height; ++row) {
      if (taps == 1) warp_row<1>(scratch, matrix, fill, row, image);
      if (taps == 2) warp_row<2>(scratch, matrix, fill, row, image);
      if (taps == 4) warp_row<4>(scratch, matrix, fill, row, image);
    }
  });
}

}  // namespace tfs::vision
