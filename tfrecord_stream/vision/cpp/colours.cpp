// Kernels that take a pixel's channels together.
#include <cmath>

#include "planes.h"

namespace tfs::vision {
namespace {

TFS_INLINE float unit(float value) { return std::min(std::max(value, 0.0f), 1.0f); }

// Hue and saturation are cut to 8 bits on the way, since Pillow's are.
TFS_INLINE void turn_hues(uint8_t* __restrict reds, uint8_t* __restrict greens,
                          uint8_t* __restrict blues, size_t count, int steps) {
  for (size_t at = 0; at < count; ++at) {
    const int r = reds[at], g = greens[at], b = blues[at];
    const int most = std::max(r, std::max(g, b)), range = most - std::min(r, std::min(g, b));
    int sixths = r == most ? g - b : g == most ? 2 * range + b - r : 4 * range + r - g;
    sixths += sixths < 0 ? 6 * range : 0;
    const int hue = static_cast<int>(42.5f * sixths / std::max(range, 1));
    const int saturation = static_cast<int>(255.0f * range / std::max(most, 1));
    const float turned = ((hue + steps) & 255) * (6.0f / 255);
    const float top = most + 0.5f, depth = most * saturation * (1.0f / 255);
    reds[at] = static_cast<uint8_t>(int(top - depth * unit(2 - std::abs(turned - 3))));
    greens[at] = static_cast<uint8_t>(int(top - depth * unit(std::abs(turned - 2) - 1)));
    blues[at] = static_cast<uint8_t>(int(top - depth * unit(std::abs(turned - 4) - 1)));
  }
}

constexpr int kNoiseBits = 12;
using Quantiles = std::array<uint8_t, 1 << kNoiseBits>;

Quantiles normal_levels(double mean, double deviation) {
  Quantiles levels;
  levels.fill(255);
  for (int level = 254; level >= 0; --level) {
    const double share = std::erfc((mean - (level + 0.5) / 255) / deviation / std::sqrt(2.0)) / 2;
    std::fill_n(levels.begin(), std::lround(share * levels.size()), static_cast<uint8_t>(level));
  }
  return levels;
}

// Red, green, blue and grey. Made on loading, since a fork must not meet them half made.
const Quantiles kNoise[] = {normal_levels(0.485, 0.229), normal_levels(0.456, 0.224),
                            normal_levels(0.406, 0.225), normal_levels(0.459, 0.226)};

}  // namespace

void to_luma(Planes& image, uint8_t* luma) {
  vectorised([&image, luma] {
    const uint8_t *r = image.row(0), *g = image.row(1), *b = image.row(2);
    uint8_t* const out = luma;
    for (size_t at = 0, end = image.area(); at < end; ++at) {
      out[at] = luma_of(r[at], g[at], b[at]);
    }
  });
}

void turn_hue(Planes& image, int steps) {
  vectorised([&] { turn_hues(image.row(0), image.row(1), image.row(2), image.area(), steps); });
}

void erase(Planes& image, Span rows, Span columns, uint64_t seed) {
  for (int channel = 0; channel < image.colours(); ++channel) {
    const Quantiles& noise = kNoise[image.colours() == kRgb ? channel : kRgb];
    for (int row = rows.begin; row < rows.end; ++row) {
      uint8_t* const out = image.row(channel, row);
      for (int column = columns.begin; column < columns.end; ++column) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;  // Knuth's MMIX generator.
        out[column] = noise[seed >> (64 - kNoiseBits)];
      }
    }
  }
}

}  // namespace tfs::vision
