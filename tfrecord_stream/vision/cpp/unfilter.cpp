#include "unfilter.h"

#include <algorithm>

#include "../../_codec/cpp/platform.h"

namespace tfs::vision {
namespace {

enum Guess { kNone, kLeft, kAbove, kAverage, kPaeth };

// A compiler may turn `?:` into a branch, which on a photograph is a coin toss.
TFS_INLINE int if_less(int first, int second, int then, int otherwise) {
  return otherwise ^ ((then ^ otherwise) & (first - second) >> 31);
}

// Whichever of the three is nearest to left + above - corner, in few steps that wait for `left`.
TFS_INLINE int paeth(int left, int above, int corner) {
  const int threshold = 3 * corner - above - left;
  const int low = std::min(left, above), high = std::max(left, above);
  return if_less(low, threshold, if_less(threshold, high, corner, low), high);
}

// The pixel to the left stays in registers, since reading it back would wait for the store.
template <int kBytes, Guess kGuess>
void add_guesses(uint8_t* __restrict row, const uint8_t* __restrict above, size_t bytes) {
  int left[kBytes] = {}, corner[kBytes] = {};
  for (size_t at = 0; at < bytes; at += kBytes) {
    TFS_UNROLL(8)
    for (int i = 0; i < kBytes; ++i) {
      const int up = above[at + i];
      int guess = left[i];
      if constexpr (kGuess == kAverage) guess = (left[i] + up) >> 1;
      if constexpr (kGuess == kPaeth) guess = paeth(left[i], up, corner[i]);
      row[at + i] = static_cast<uint8_t>(row[at + i] + guess);
      left[i] = row[at + i];
      corner[i] = up;
    }
  }
}

template <Guess kGuess>
void add_guesses(uint8_t* row, const uint8_t* above, size_t bytes, int pixel_bytes) {
  switch (pixel_bytes) {
    case 1: return add_guesses<1, kGuess>(row, above, bytes);
    case 2: return add_guesses<2, kGuess>(row, above, bytes);
    case 3: return add_guesses<3, kGuess>(row, above, bytes);
    case 4: return add_guesses<4, kGuess>(row, above, bytes);
    case 6: return add_guesses<6, kGuess>(row, above, bytes);
    default: return add_guesses<8, kGuess>(row, above, bytes);
  }
}

}  // namespace

void unfilter(uint8_t* row, const uint8_t* above, size_t bytes, int pixel_bytes) {
  switch (*row++) {
    case kNone: return;
    case kLeft: return add_guesses<kLeft>(row, above, bytes, pixel_bytes);
    case kAbove:
      for (size_t at = 0; at < bytes; ++at) row[at] = static_cast<uint8_t>(row[at] + above[at]);
      return;
    case kAverage: return add_guesses<kAverage>(row, above, bytes, pixel_bytes);
    case kPaeth: return add_guesses<kPaeth>(row, above, bytes, pixel_bytes);
    default: throw BrokenImage("a row has an unknown filter");
  }
}

}  // namespace tfs::vision
