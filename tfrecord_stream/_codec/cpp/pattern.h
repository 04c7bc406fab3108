// The layout of one record, as a prediction of the next.
//
// Most writers put the same keys in the same order. An entry that holds one number, or one short
// string that stands for an id, can then be checked with two comparisons, where looking up its key
// takes ten times the instructions.
#pragma once

#include <string>
#include <vector>

#include "example.h"
#include "ids.h"

namespace tfs {

// For one thread at a time.
class Pattern {
 public:
  // Where the value of a key goes: a single number into `numbers`, anything else into `slot`.
  // Both are null for a key that is not wanted.
  struct Target {
    Values* numbers = nullptr;
    Kind kind = kNone;
    Stored* slot = nullptr;
    const Ids* ids = nullptr;  // For kBytes: what makes a number of the string.
  };

  static constexpr size_t kGroup = 4;

  // Only after `pause`.
  void clear();

  // Expects this entry next. Returns whether its value will go into `target.numbers`.
  bool add(Bytes key, Bytes value, Target target);

  // Whether the payload is exactly the expected entries. `rows_left` includes this one.
  bool match(Bytes payload, size_t rows_left);

  // Whether `match_group` is worth trying. No entry may have a slot that still has to be read.
  bool takes_groups() const;

  // Like `match`, for kGroup payloads at once. It takes all of them or none.
  bool match_group(const Bytes* payloads, size_t rows_left);

  // Adds the numbers of the matched rows to their `Values`, which nothing else may touch before.
  void pause();

 private:
  // What the loop needs of an entry, in one cache line.
  struct Step {
    // A number's entry, up to the number's own bytes. Its first and last 8 bytes hold four lengths,
    // so each is a base plus a multiple of the number's size.
    uint64_t head, head_per_byte, tail, tail_per_byte;
    const uint8_t* prefix;
    void* out;  // Null for a number that is not wanted.
    size_t prefix_size;
    Kind kind;  // kNone unless the entry is a number or an id.
  };

  struct Entry {
    std::string key;
    std::vector<uint8_t> prefix;
    Target target;
  };

  void make_room(size_t rows);
  bool take_group(const Bytes* entries);
  bool take_singly(const Step& step, Bytes* group) const;
  bool take_number(const Step& step, Bytes& entries, size_t row) const;
  static bool take_other(const Entry& expected, Bytes& entries);

  std::vector<Step> steps_;
  std::vector<Entry> entries_;
  size_t single_steps_ = 0;  // Those that a group takes row by row.
  size_t matched_ = 0;  // Since the last pause.
};

// The first four bytes of a Feature that holds one packed run of `size` bytes.
constexpr uint32_t packed_prefix(Kind kind, uint32_t size) {
  return wire::tag(kind, wire::kDelimited) | (size + 2) << 8 | 0x0a << 16 | size << 24;
}

}  // namespace tfs
