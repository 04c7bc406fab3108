// A guess needs the pixel to the left, so the pixels of a row cannot be worked on together. Those
// on a diagonal can: each row of a band runs one pixel behind the row above it. The band is copied
// so that its diagonals become lines, on which the compiler vectorises all five filters at once.
#include "unfilter.h"

#include <algorithm>
#include <cstring>

#include "../../_codec/cpp/platform.h"

namespace tfs::vision {
namespace {

enum Guess { kNone, kLeft, kAbove, kAverage, kPaeth, kGuesses };

// So many diagonals at a time, which stay in the cache.
constexpr ptrdiff_t kDiagonals = 64;

TFS_INLINE uint8_t distance(uint8_t first, uint8_t second) {
  const uint8_t high = first > second ? first : second, low = first > second ? second : first;
  return static_cast<uint8_t>(high - low);
}

// Whichever of the three is nearest to left + above - corner, with no number beyond a byte.
TFS_INLINE uint8_t paeth(uint8_t left, uint8_t above, uint8_t corner) {
  const uint8_t to_left = distance(above, corner), to_above = distance(left, corner);
  const uint8_t left_side = left < corner ? 255 : 0, above_side = above < corner ? 0 : 255;
  // The corner is never nearest unless it lies between the others.
  const uint8_t to_corner = distance(to_left, to_above) | (left_side ^ above_side);
  const uint8_t nearer = to_left <= to_above ? left : above;
  const uint8_t to_nearer = to_left <= to_above ? to_left : to_above;
  return to_nearer <= to_corner ? nearer : corner;
}

// A pixel of kBytes takes a slot of kSlot, which is copied in one move.
template <int kBytes, int kSlot>
class Band {
 public:
  Band(uint8_t* rows, int count, size_t pitch) : rows_(rows), count_(count), pitch_(pitch) {
    for (int row = 0; row < count; ++row) {
      // The rest of a slot gets no guess, so it goes back as it came.
      std::memset(&uses_[rows[row * pitch]][row * kSlot], 255, kBytes);
    }
  }

  void unfilter(bool starts_pass) {
    const auto width = static_cast<ptrdiff_t>((pitch_ - 1) / kBytes);
    for (ptrdiff_t first = -1; first < width + count_ - 1; first += kDiagonals) {
      const ptrdiff_t count = std::min(kDiagonals, width + count_ - 1 - first);
      // Calls `move` with each pixel of a row that lies on these diagonals, and with its slot.
      const auto for_each_pixel = [&](int row, auto move) {
        const ptrdiff_t begin = std::max<ptrdiff_t>(row - first, 0);
        const ptrdiff_t end = std::min(count, width + row - first);
        uint8_t* const pixels = rows_ + row * static_cast<ptrdiff_t>(pitch_) + 1;
        TFS_UNROLL(4)
        for (ptrdiff_t line = begin; line < end; ++line) {
          move(pixels + (first + line - row) * kBytes, &lines_[line + 2][kLead + row * kSlot]);
        }
      };
      for (int row = starts_pass ? 0 : -1; row < count_; ++row) {
        for_each_pixel(row, [](uint8_t* pixel, uint8_t* slot) { std::memcpy(slot, pixel, kSlot); });
      }
      for (ptrdiff_t line = 2; line < count + 2; ++line) {
        add_guesses(lines_[line] + kLead, lines_[line - 1] + kLead, lines_[line - 2] + kLead);
      }
      for (int row = 0; row < count_; ++row) {
        for_each_pixel(row, [](uint8_t* pixel, uint8_t* slot) { std::memcpy(pixel, slot, kSlot); });
      }
      std::memmove(lines_[0], lines_[count], 2 * sizeof lines_[0]);
    }
  }

 private:
  static constexpr int kWidth = kBandRows * kSlot;
  // Before the band's slots comes that of the row above it.
  static constexpr int kLead = 16;
  // Every row starts within the first diagonals, so what lies to its left is still zero.
  static_assert(kDiagonals > kBandRows + 1 && kSlot - kBytes <= static_cast<int>(kUnfilterPadding));

  void add_guesses(uint8_t* __restrict line, const uint8_t* __restrict last,
                   const uint8_t* __restrict before) const {
    for (int at = 0; at < kWidth; ++at) {
      const uint8_t left = last[at], above = last[at - kSlot], corner = before[at - kSlot];
      const auto average = static_cast<uint8_t>((left & above) + ((left ^ above) >> 1));
      const uint8_t guess = (left & uses_[kLeft][at]) | (above & uses_[kAbove][at]) |
                            (average & uses_[kAverage][at]) |
                            (paeth(left, above, corner) & uses_[kPaeth][at]);
      line[at] = static_cast<uint8_t>(line[at] + guess);
    }
  }

  uint8_t* rows_;
  int count_;
  size_t pitch_;
  alignas(16) uint8_t uses_[kGuesses][kWidth] = {};
  // The first two are the last two of the diagonals before.
  alignas(16) uint8_t lines_[2 + kDiagonals][kLead + kWidth] = {};
};

void unfilter_band(uint8_t* rows, int count, bool starts_pass, size_t pitch, int pixel_bytes) {
  bool needs_left = false;
  for (int row = 0; row < count; ++row) {
    const int guess = rows[row * pitch];
    if (guess >= kGuesses) throw BrokenImage("a row has an unknown filter");
    needs_left |= guess != kNone && guess != kAbove;
  }
  if (!needs_left) {  // As is usual in masks and drawings.
    for (int row = starts_pass; row < count; ++row) {
      uint8_t* const own = rows + row * pitch;
      const uint8_t* const above = own - pitch;
      if (own[0] == kNone) continue;
      for (size_t at = 1; at < pitch; ++at) own[at] = static_cast<uint8_t>(own[at] + above[at]);
    }
    return;
  }
  switch (pixel_bytes) {
    case 1: return Band<1, 1>(rows, count, pitch).unfilter(starts_pass);
    case 2: return Band<2, 2>(rows, count, pitch).unfilter(starts_pass);
    case 3: return Band<3, 4>(rows, count, pitch).unfilter(starts_pass);
    case 4: return Band<4, 4>(rows, count, pitch).unfilter(starts_pass);
    case 6: return Band<6, 8>(rows, count, pitch).unfilter(starts_pass);
    default: return Band<8, 8>(rows, count, pitch).unfilter(starts_pass);
  }
}

}  // namespace

void unfilter(uint8_t* rows, int count, bool starts_pass, size_t bytes, int pixel_bytes) {
  for (; count > 0; count -= kBandRows, starts_pass = false) {
    const int own = std::min(count, kBandRows);
    unfilter_band(rows, own, starts_pass, bytes + 1, pixel_bytes);
    rows += own * (bytes + 1);
  }
}

}  // namespace tfs::vision
