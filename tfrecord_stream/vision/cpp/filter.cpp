#include "filter.h"

#include <algorithm>
#include <cmath>

namespace tfs::vision {
namespace {

constexpr double kPi = 3.14159265358979323846;

// How many pixels a filter reaches to each side, where it does not shrink.
int lobes(Interpolation interpolation) {
  if (interpolation == Interpolation::kBilinear) return 1;
  return interpolation == Interpolation::kBicubic ? 2 : 3;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

// In proportion to the weight of a pixel at this distance, for lobes that are `lobe` pixels wide.
double weight_at(Interpolation interpolation, double distance, double lobe) {
  if (interpolation == Interpolation::kBilinear) return std::max(lobe - distance, 0.0);
  const double x = distance / lobe;
  if (x >= lobes(interpolation)) return 0;
  if (interpolation == Interpolation::kLanczos) return sinc(x) * sinc(x / 3);
  // The Catmull-Rom spline.
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
}

int rounded(double value) {
  return static_cast<int>(value < 0 ? value - 0.5 : value + 0.5);
}

}  // namespace

Filter::Filter(const Axis& axis, Interpolation interpolation, int shrink, int size, bool flip) {
  const int padding = static_cast<int>(std::max<int64_t>(-axis.offset, 0));
  const int outputs = static_cast<int>(std::min<int64_t>(axis.resized, size));
  const int64_t first = axis.offset + padding;
  target = flip ? Span{size - padding - outputs, size - padding} : Span{padding, padding + outputs};
  copies = axis.length == axis.resized && !flip;

  const double step = static_cast<double>(axis.length) / axis.resized / shrink;
  const double origin = static_cast<double>(axis.start) / shrink;
  const double lobe = std::max(step, 1.0);
  // Where nothing is resized, every filter gives the pixel itself.
  const double radius = lobe * (axis.length == axis.resized ? 1 : lobes(interpolation));
  const int lowest = static_cast<int>(axis.start / shrink);
  const int highest = static_cast<int>((axis.start + axis.length + shrink - 1) / shrink);

  taps = (static_cast<int>(std::ceil(2 * radius)) + kTapGroup - 1) / kTapGroup * kTapGroup;
  inputs.resize(outputs);
  weights.assign(size_t{1} * outputs * taps, 0);
  source = {highest, lowest};
  std::vector<double> sums(taps);
  for (int output = 0; output < outputs; ++output) {
    const double centre = origin + (first + (flip ? outputs - 1 - output : output) + 0.5) * step;
    const int begin = std::max(static_cast<int>(centre - radius + 0.5), lowest);
    const int end = std::min({static_cast<int>(centre + radius + 0.5), highest, begin + taps});
    inputs[output] = {begin, end};
    source = {std::min(source.begin, begin), std::max(source.end, end)};

    double total = 0;
    for (int input = begin; input < end; ++input) {
      total += weight_at(interpolation, std::abs(input + 0.5 - centre), lobe);
      sums[input - begin] = total;
    }
    // Rounding the running sum, and not each weight, keeps the total exact.
    const double unit = (1 << kWeightBits) / total;
    int given = 0;
    for (int tap = 0; tap < end - begin; ++tap) {
      const int due = rounded(sums[tap] * unit);
      weights[size_t{1} * output * taps + tap] = static_cast<int16_t>(due - given);
      given = due;
    }
  }
}

}  // namespace tfs::vision
