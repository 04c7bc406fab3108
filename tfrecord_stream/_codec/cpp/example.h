// The structure of Example and SequenceExample. Every function returns false on malformed input,
// needs kReadBehind readable bytes before its input, and shares no state.
#pragma once

#include "values.h"
#include "varints.h"
#include "wire.h"

namespace tfs {

// A map entry's value. Protobuf lets a message come in several parts, which are then merged, so
// an entry of unusual layout is kept whole.
struct Stored {
  Bytes bytes;
  bool is_whole_entry = false;

  template <typename Visit>
  TFS_INLINE bool for_each_part(Visit visit) const {
    if (!is_whole_entry) return visit(bytes);
    return wire::for_each_field(bytes, 2, [&](const wire::Field& field) {
      return field.tag != wire::tag(2, wire::kDelimited) || visit(field.body);
    });
  }
};

// What tells an Example with no features from a message of another type.
struct Evidence {
  bool has_values = false;
  bool has_unknown_fields = false;
};

bool read_unusual_entry(Bytes entry, Bytes& key, Evidence& evidence);

// Calls `visit(is_feature_list, key, stored)` for each entry in file order. The visitor must check
// that the key is UTF-8; it can often tell without looking.
template <typename Visit>
TFS_INLINE bool for_each_entry(Bytes payload, Visit visit) {
  Evidence evidence;
  const bool is_valid = wire::for_each_field(payload, 0, [&](const wire::Field& map) {
    const bool is_list = map.tag == wire::tag(2, wire::kDelimited);
    if (!is_list && map.tag != wire::tag(1, wire::kDelimited)) {
      evidence.has_unknown_fields = true;
      return true;
    }
    for (Bytes entries = map.body; !entries.empty();) {
      const uint8_t* const at = entries.begin;
      Bytes key;
      Stored stored;
      // Most entries are short, so each of their three lengths is one byte.
      const size_t left = entries.size();
      const size_t size = left >= 6 ? at[1] : 0x80, key_size = left >= 6 ? at[3] : 0;
      if (TFS_LIKELY(size < 0x80 && size + 2 <= left && key_size + 4 <= size && at[0] == 0x0a &&
                     at[2] == 0x0a &&
                     load<uint16_t>(at + 4 + key_size) == (0x12 | (size - key_size - 4) << 8))) {
        entries.begin = at + 2 + size;
        key = {at + 4, at + 4 + key_size};
        stored.bytes = {key.end + 2, entries.begin};
        evidence.has_values = true;
      } else {
        wire::Field entry;
        if (!wire::take_field(entries, entry, 1) || (entry.tag & 7) == wire::kGroupEnd) {
          return false;
        }
        if (entry.tag != wire::tag(1, wire::kDelimited)) {
          evidence.has_unknown_fields = true;
          continue;
        }
        Bytes rest = entry.body;
        if (wire::take_expected(rest, 1, key) && wire::take_expected(rest, 2, stored.bytes) &&
            rest.empty()) {
          evidence.has_values = true;
        } else {
          Bytes found;  // A separate variable lets `key` stay in registers.
          if (!read_unusual_entry(entry.body, found, evidence)) return false;
          key = found;
          stored = {entry.body, true};
        }
      }
      if (!visit(is_list, key, stored)) return false;
    }
    return true;
  });
  return is_valid && (evidence.has_values || !evidence.has_unknown_fields);
}

// Calls `visit(stored)` for each step of a feature list.
template <typename Visit>
bool for_each_step(const Stored& list, Visit visit) {
  return list.for_each_part([&](Bytes part) {
    return wire::for_each_field(part, 0, [&](const wire::Field& field) {
      return field.tag != wire::tag(1, wire::kDelimited) || visit(Stored{field.body});
    });
  });
}

TFS_INLINE bool append_varints(Bytes packed, Values& out) {
  int64_t* const begin = out.room<int64_t>(packed.size() + kVarintSlack);
  const int64_t* const end = decode_varints(packed, begin, out.outgrows_cache());
  if (end) out.grow((end - begin) * sizeof(int64_t));
  return end;
}

// Whether the Feature is one packed run of some numbers of that kind, as nearly every one is.
TFS_INLINE bool is_packed_run(const Stored& feature, Kind kind, Bytes& run) {
  Bytes rest = feature.bytes, list;
  return !feature.is_whole_entry && wire::take_expected(rest, kind, list) && rest.empty() &&
         wire::take_expected(list, 1, run) && list.empty() && !run.empty();
}

// Appends a Feature's values to `out`, whose size must be a multiple of their alignment, and sets
// `kind`. Values of another kind than `wanted` are checked but left out, unless `wanted` is kNone.
bool read_feature(const Stored& feature, Kind wanted, Values& out, Kind& kind);

}  // namespace tfs
