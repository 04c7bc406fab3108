#include "permutation.h"

#include <numeric>
#include <vector>

namespace tfs {
namespace {

// The draws are uniform, so their top bits deal them into buckets of a few each, and little is left
// to sort.
class Buckets {
 public:
  Buckets(uint64_t key, size_t size, int bits_spared)
      : key_(key),
        number_mask_(~uint64_t{0} >> leading_zeros(size | 1)),
        shift_(std::min(leading_zeros(size | 1) + bits_spared, 63)),
        count_(size_t{1} << (64 - shift_)),
        starts_(memory_.room<uint32_t>(count_ + 1)),
        owners_(owner_memory_.room<uint32_t>(size)) {
    std::fill_n(starts_, count_ + 1, 0);
    for (size_t number = 0; number < size; ++number) {
      const auto bucket = static_cast<uint32_t>(mixed(number) >> shift_);
      owners_[number] = bucket;
      ++starts_[bucket + 1];
    }
    std::partial_sum(starts_, starts_ + count_ + 1, starts_);
  }

  size_t count() const { return count_; }
  uint32_t of(size_t number) const { return owners_[number]; }
  // Where each begins in the permutation, and where the last ends.
  uint32_t* starts() const { return starts_; }

  // The number fills the low bits of its draw, so no two tie.
  uint64_t entry(size_t number) const {
    const uint64_t bits = mixed(number);
    return ((bits ^ bits >> 31) & ~number_mask_) | number;
  }

  // For entries that are in the order of their buckets. It leaves only their numbers.
  void finish(uint64_t* entries, size_t size) const {
    for (size_t index = 1; index < size; ++index) {
      const uint64_t entry = entries[index];
      size_t place = index;
      for (; place && entries[place - 1] > entry; --place) entries[place] = entries[place - 1];
      entries[place] = entry;
    }
    for (size_t index = 0; index < size; ++index) entries[index] &= number_mask_;
  }

 private:
  // SplitMix64 without its last step, which leaves the top 31 bits as they are.
  uint64_t mixed(size_t number) const {
    uint64_t bits = key_ + number * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    return (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  }

  Values memory_, owner_memory_;
  const uint64_t key_, number_mask_;
  const int shift_;
  const size_t count_;
  uint32_t* const starts_;
  uint32_t* const owners_;
};

}  // namespace

Values permutation(uint64_t key, size_t size) {
  const Buckets buckets(key, size, 1);
  Values result;
  uint64_t* const entries = result.room<uint64_t>(size);
  uint32_t* const next = buckets.starts();
  for (size_t number = 0; number < size; ++number) {
    entries[next[buckets.of(number)]++] = buckets.entry(number);
  }
  buckets.finish(entries, size);
  result.grow(size * sizeof(int64_t));
  return result;
}

Values permutation_at(uint64_t key, size_t size, const int64_t* places, size_t count) {
  constexpr uint32_t kUnwanted = UINT32_MAX;
  const Buckets buckets(key, size, 3);
  const uint32_t* const starts = buckets.starts();
  // Only the buckets that hold a place are filled, one after the other.
  std::vector<uint32_t> next(buckets.count(), kUnwanted), owners(count);
  for (size_t index = 0; index < count; ++index) {
    const uint32_t* after = std::upper_bound(starts, starts + buckets.count(), places[index]);
    next[owners[index] = static_cast<uint32_t>(after - starts - 1)] = 0;
  }
  uint32_t kept = 0;
  for (size_t bucket = 0; bucket < next.size(); ++bucket) {
    if (next[bucket] == kUnwanted) continue;
    next[bucket] = std::exchange(kept, kept + starts[bucket + 1] - starts[bucket]);
  }
  std::vector<uint64_t> entries(kept);
  for (size_t number = 0; number < size; ++number) {
    uint32_t& place = next[buckets.of(number)];
    if (!TFS_LIKELY(place == kUnwanted)) entries[place++] = buckets.entry(number);
  }
  buckets.finish(entries.data(), kept);
  Values result;
  for (size_t index = 0; index < count; ++index) {
    result.push(entries[next[owners[index]] - (starts[owners[index] + 1] - places[index])]);
  }
  return result;
}

}  // namespace tfs
