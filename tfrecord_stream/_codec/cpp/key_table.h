// Finds the wanted keys of a record in constant time, whatever their order. Immutable once built.
#pragma once

#include <string>
#include <vector>

#include "bytes.h"
#include "wire.h"

namespace tfs {

class KeyTable {
 public:
  static constexpr int kUnwanted = -1;
  static constexpr int kNotUtf8 = -2;

  KeyTable() = default;
  // The keys must be distinct.
  explicit KeyTable(const std::vector<std::string>& keys);

  // The key's index. Needs kReadBehind readable bytes before it.
  TFS_INLINE int find(Bytes key) const {
    const Digest digest = digest_of(key);
    for (size_t at = home(digest);; at = (at + 1) & mask_) {
      const Slot& slot = slots_[at];
      if (slot.index == kUnwanted) break;
      if (TFS_LIKELY(slot.digest.tail == digest.tail && slot.digest.rest == digest.rest &&
                     slot.size == key.size()) &&
          (key.size() <= 16 || !std::memcmp(keys_[slot.index].data(), key.begin, key.size()))) {
        return slot.index;
      }
    }
    const bool is_ascii = key.size() <= 16 && !((digest.tail | digest.rest) & 0x8080808080808080u);
    return is_ascii || wire::is_utf8(key) ? kUnwanted : kNotUtf8;
  }

 private:
  // With the size, this identifies a key of up to 16 bytes.
  struct Digest {
    uint64_t tail = 0;
    uint64_t rest = 0;
  };

  struct Slot {
    Digest digest;
    uint32_t size = 0;
    int index = kUnwanted;
  };

  static TFS_INLINE Digest digest_of(Bytes key) {
    if (key.size() <= 8) return {key.empty() ? 0 : load_last(key.end, key.size()), 0};
    uint64_t rest = load<uint64_t>(key.begin);
    for (size_t at = 8; at + 8 < key.size(); at += 8) {
      rest = rest * 0x9e3779b97f4a7c15u + load<uint64_t>(key.begin + at);
    }
    return {load<uint64_t>(key.end - 8), rest};
  }

  TFS_INLINE size_t home(Digest digest) const {
    return ((digest.tail + digest.rest * 31) * multiplier_) >> shift_;
  }

  size_t fill();

  std::vector<std::string> keys_;
  std::vector<Slot> slots_;
  size_t mask_ = 0;
  int shift_ = 0;
  uint64_t multiplier_ = 0;
};

}  // namespace tfs
