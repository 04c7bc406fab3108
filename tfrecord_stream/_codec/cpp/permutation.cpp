#include "permutation.h"

#include <algorithm>
#include <numeric>

#include "draws.h"
#include "platform.h"

namespace tfs {

Values permutation(uint64_t key, size_t size) {
  // A number fills the low bits of its draw, so no two entries tie.
  const uint64_t mask = ~uint64_t{0} >> leading_zeros(size | 1), buckets = size + 1;
  // The draws are uniform, so dealing them to buckets leaves little to sort.
  const auto bucket_of = [&](uint64_t entry) { return (entry >> 33) * buckets >> 31; };
  Values memory, counts, result;
  uint64_t* const entries = memory.room<uint64_t>(size);
  uint64_t* const sorted = result.room<uint64_t>(size);
  uint32_t* const next = counts.room<uint32_t>(buckets + 1);
  std::fill_n(next, buckets + 1, 0);
  for (size_t number = 0; number < size; ++number) {
    entries[number] = (draw(key, number) & ~mask) | number;
  }
  for (size_t index = 0; index < size; ++index) ++next[bucket_of(entries[index]) + 1];
  std::partial_sum(next, next + buckets, next);
  for (size_t index = 0; index < size; ++index) {
    sorted[next[bucket_of(entries[index])]++] = entries[index];
  }
  for (size_t index = 1; index < size; ++index) {
    const uint64_t entry = sorted[index];
    size_t place = index;
    for (; place && sorted[place - 1] > entry; --place) sorted[place] = sorted[place - 1];
    sorted[place] = entry;
  }
  for (size_t index = 0; index < size; ++index) sorted[index] &= mask;
  result.grow(size * sizeof(int64_t));
  return result;
}

}  // namespace tfs
