// Turns byte strings into integer ids. ids.py is its twin, and documents the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bytes.h"

namespace tfs {

// FarmHash's Fingerprint64, which TensorFlow's "fast" hash is. It reads only inside `text`.
uint64_t fingerprint(Bytes text);

// Immutable, so any number of threads may use it at once.
class Ids {
 public:
  // The words must be distinct.
  Ids(const std::vector<std::string>& vocabulary, uint64_t buckets, std::optional<int64_t> unknown);

  // False for a string that has no id.
  bool find(Bytes text, int64_t& id) const;

 private:
  struct Slot {
    uint64_t hash = 0;
    int64_t id = -1;  // Of an empty slot.
  };

  Bytes word(size_t id) const { return {text_.data() + ends_[id], text_.data() + ends_[id + 1]}; }

  std::vector<uint8_t> text_;
  std::vector<size_t> ends_{0};
  std::vector<Slot> slots_;  // A power of two of them, at most half full, or none.
  uint64_t buckets_;
  std::optional<int64_t> unknown_;
};

}  // namespace tfs
