#include "permutation.h"

#include <cmath>
#include <numeric>

#include "cpu.h"
#include "draws.h"

namespace tfs {
namespace {

// A draw's top 31 bits lie below this.
constexpr uint64_t kTops = uint64_t{1} << 31;

uint64_t top_of(uint64_t bits) { return bits >> 33; }

// A number fills these low bits of its draw, so no two such entries tie.
uint64_t number_mask(size_t size) { return ~uint64_t{0} >> leading_zeros(size | 1); }

// Their tops are uniform from `low` up to `high`, so dealing them to buckets leaves little to sort.
void sort_entries(const uint64_t* entries, size_t count, uint64_t low, uint64_t high,
                  uint64_t* sorted) {
  const uint64_t buckets = count + 1, scale = (buckets << 31) / (high - low);
  const auto bucket_of = [&](uint64_t entry) { return (top_of(entry) - low) * scale >> 31; };
  Values memory;
  uint32_t* const next = memory.room<uint32_t>(buckets + 1);
  std::fill_n(next, buckets + 1, 0);
  for (size_t index = 0; index < count; ++index) ++next[bucket_of(entries[index]) + 1];
  std::partial_sum(next, next + buckets, next);
  for (size_t index = 0; index < count; ++index) {
    sorted[next[bucket_of(entries[index])]++] = entries[index];
  }
  for (size_t index = 1; index < count; ++index) {
    const uint64_t entry = sorted[index];
    size_t place = index;
    for (; place && sorted[place - 1] > entry; --place) sorted[place] = sorted[place - 1];
    sorted[place] = entry;
  }
}

// Lists the numbers below `count` whose tops lie from `low` up to `high`, and counts those below.
TFS_INLINE int64_t sift(uint64_t key, size_t count, uint64_t low, uint64_t high, uint64_t* kept,
                        int64_t& below) {
  const uint64_t* const first_kept = kept;
  int64_t lower = 0;
  for (size_t first = 0; first < count; first += 64) {
    // Compilers vectorise this loop.
    uint64_t inside = 0;
    for (uint64_t each = 0, size = std::min<size_t>(count - first, 64); each < size; ++each) {
      const uint64_t top = top_of(draw_top(key, first + each));
      inside |= uint64_t{top - low < high - low} << each;
      lower += top < low;
    }
    for (; inside; inside &= inside - 1) *kept++ = first + trailing_zeros(inside);
  }
  below = lower;
  return kept - first_kept;
}

// Every processor with wide vectors also has their 64-bit multiplication.
#if TFS_X86_64
TFS_TARGET("avx512f,avx512dq")
#endif
int64_t sift_wide(uint64_t key, size_t count, uint64_t low, uint64_t high, uint64_t* kept,
                  int64_t& below) {
  return sift(key, count, low, high, kept, below);
}

// About the top of the draw that stands at `place` among `count`, plus so many standard deviations.
uint64_t top_near(int64_t place, size_t count, double deviations) {
  const double part = (place + 1.0) / (count + 1.0);
  const double moved = part + deviations * std::sqrt(part * (1 - part) / count);
  return static_cast<uint64_t>(std::clamp(moved, 0.0, 1.0) * (kTops - 1));
}

}  // namespace

Values permutation(uint64_t key, size_t size) {
  const uint64_t mask = number_mask(size);
  Values memory, result;
  uint64_t* const entries = memory.room<uint64_t>(size);
  uint64_t* const sorted = result.room<uint64_t>(size);
  for (size_t number = 0; number < size; ++number) {
    entries[number] = (draw(key, number) & ~mask) | number;
  }
  sort_entries(entries, size, 0, kTops, sorted);
  for (size_t index = 0; index < size; ++index) sorted[index] &= mask;
  result.grow(size * sizeof(int64_t));
  return result;
}

// It sorts only the draws that are likely to stand near the places, and tries again if they do not.
void permute_part(uint64_t key, size_t size, size_t first, size_t count,
                  std::vector<int64_t>& places) {
  const uint64_t mask = number_mask(size);
  key += first * kGamma;  // Its draws now count from `first`.
  Values memory;
  uint64_t *const entries = memory.room<uint64_t>(2 * count), *const sorted = entries + count;
  for (double deviations = 2.5;; deviations *= 2) {
    const uint64_t low = top_near(places.front(), count, -deviations);
    const uint64_t high = top_near(places.back(), count, deviations) + 1;
    int64_t below;
    const int64_t kept = cpu::has_wide_vectors() ? sift_wide(key, count, low, high, entries, below)
                                                 : sift(key, count, low, high, entries, below);
    if (places.front() < below || places.back() >= below + kept) continue;
    for (int64_t at = 0; at < kept; ++at) entries[at] |= draw(key, entries[at]) & ~mask;
    sort_entries(entries, kept, low, high, sorted);
    for (int64_t& place : places) place = static_cast<int64_t>(sorted[place - below] & mask);
    return;
  }
}

}  // namespace tfs
