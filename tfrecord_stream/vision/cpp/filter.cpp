#include "filter.h"

#include <algorithm>
#include <cmath>

namespace tfs::vision {

Filter::Filter(const Axis& axis, int shrink, int size, bool flip) : inputs(size) {
  const double step = static_cast<double>(axis.length) / axis.resized / shrink;
  const double origin = static_cast<double>(axis.start) / shrink;
  const double radius = std::max(step, 1.0);
  const int lowest = static_cast<int>(axis.start / shrink);
  const int highest = static_cast<int>((axis.start + axis.length + shrink - 1) / shrink);

  taps = (static_cast<int>(std::ceil(2 * radius)) + kTapGroup - 1) / kTapGroup * kTapGroup;
  weights.assign(size_t{1} * size * taps, 0);
  source = {highest, lowest};
  std::vector<double> sums(taps);
  for (int output = 0; output < size; ++output) {
    const double centre = origin + (axis.offset + (flip ? size - 1 - output : output) + 0.5) * step;
    const int begin = std::max(static_cast<int>(centre - radius + 0.5), lowest);
    const int end = std::min({static_cast<int>(centre + radius + 0.5), highest, begin + taps});
    inputs[output] = {begin, end};
    source = {std::min(source.begin, begin), std::max(source.end, end)};

    double total = 0;
    for (int input = begin; input < end; ++input) {
      total += std::max(radius - std::abs(input + 0.5 - centre), 0.0);
      sums[input - begin] = total;
    }
    // Rounding the running sum, and not each weight, keeps the total exact.
    const double unit = (1 << kWeightBits) / total;
    int given = 0;
    for (int tap = 0; tap < end - begin; ++tap) {
      const int due = static_cast<int>(sums[tap] * unit + 0.5);
      weights[size_t{1} * output * taps + tap] = static_cast<int16_t>(due - given);
      given = due;
    }
  }
}

}  // namespace tfs::vision
