#include "key_table.h"

namespace tfs {

KeyTable::KeyTable(const std::vector<std::string>& keys) : keys_(keys) {
  int bits = 6;
  while (size_t{1} << bits < 8 * keys.size()) ++bits;
  mask_ = (size_t{1} << bits) - 1;
  shift_ = 64 - bits;
  // Each collision costs a mispredicted branch in every record, so try several hash functions.
  uint64_t best = 0, candidate = 0x9e3779b97f4a7c15u;
  size_t fewest = SIZE_MAX;
  for (int attempt = 0; attempt < 32 && fewest; ++attempt) {
    multiplier_ = candidate *= 0xbf58476d1ce4e5b9u;
    if (const size_t collisions = fill(); collisions < fewest) {
      fewest = collisions;
      best = multiplier_;
    }
  }
  multiplier_ = best;
  fill();
}

// Returns the number of collisions.
size_t KeyTable::fill() {
  slots_.assign(mask_ + 1, Slot{});
  size_t collisions = 0;
  for (size_t index = 0; index < keys_.size(); ++index) {
    const std::string padded = std::string(kReadBehind, '\0') + keys_[index];
    const auto* data = reinterpret_cast<const uint8_t*>(padded.data());
    const Digest digest = digest_of({data + kReadBehind, data + padded.size()});
    size_t at = home(digest);
    for (; slots_[at].index != kUnwanted; at = (at + 1) & mask_) ++collisions;
    slots_[at] = {digest, static_cast<uint32_t>(keys_[index].size()), static_cast<int>(index)};
  }
  return collisions;
}

}  // namespace tfs
