// The protobuf wire format. Every function returns false on malformed input.
#pragma once

#include "bytes.h"

namespace tfs::wire {

enum Type : uint32_t {
  kVarint = 0,
  kFixed64 = 1,
  kDelimited = 2,
  kGroupStart = 3,
  kGroupEnd = 4,
  kFixed32 = 5,
};

constexpr uint32_t tag(uint32_t field, Type type) { return field << 3 | type; }

// Messages and groups may nest this deep, as in the protobuf library.
constexpr int kMostDepth = 100;

// Reads a varint of at most `most_bytes` off the front of `from`.
TFS_INLINE bool take_varint(Bytes& from, uint64_t& value, int most_bytes = 10) {
  if (TFS_LIKELY(!from.empty() && *from.begin < 0x80)) {
    value = *from.begin++;
    return true;
  }
  value = 0;
  for (int index = 0; index < most_bytes && !from.empty(); ++index) {
    const uint8_t byte = *from.begin++;
    value |= uint64_t{byte & 0x7fu} << (7 * index);
    if (byte < 0x80) return true;
  }
  return false;
}

TFS_INLINE bool take_bytes(Bytes& from, uint64_t size, Bytes& taken) {
  if (size > from.size()) return false;
  taken = {from.begin, from.begin + size};
  from.begin = taken.end;
  return true;
}

TFS_INLINE bool take_delimited(Bytes& from, Bytes& body) {
  uint64_t size;
  return take_varint(from, size, 5) && take_bytes(from, size, body);
}

// Takes the next field if it is the delimited field `number`. The hot loops use this for the
// layout that every common writer produces, and fall back on `for_each_field`.
TFS_INLINE bool take_expected(Bytes& from, uint32_t number, Bytes& body) {
  return !from.empty() && *from.begin++ == tag(number, kDelimited) && take_delimited(from, body);
}

struct Field {
  uint32_t tag;
  Bytes body;  // The value's bytes, without a length prefix or a group's tags.
};

bool take_group(Bytes& from, uint32_t start_tag, int depth, Bytes& body);

TFS_INLINE bool take_field(Bytes& from, Field& field, int depth) {
  uint64_t number;
  if (!take_varint(from, number, 5) || number > UINT32_MAX || number < 8) return false;
  field.tag = static_cast<uint32_t>(number);
  switch (field.tag & 7) {
    case kDelimited:
      return take_delimited(from, field.body);
    case kVarint:
      field.body.begin = from.begin;
      if (!take_varint(from, number)) return false;
      field.body.end = from.begin;
      return true;
    case kFixed32:
      return take_bytes(from, 4, field.body);
    case kFixed64:
      return take_bytes(from, 8, field.body);
    case kGroupStart:
      return take_group(from, field.tag, depth + 1, field.body);
    case kGroupEnd:
      return true;
    default:
      return false;
  }
}

inline bool take_group(Bytes& from, uint32_t start_tag, int depth, Bytes& body) {
  if (depth > kMostDepth) return false;
  body = {from.begin, from.begin};
  for (Field field; take_field(from, field, depth); body.end = from.begin) {
    if ((field.tag & 7) == kGroupEnd) return field.tag == start_tag + 1;
  }
  return false;
}

// Calls `visit(field)` on each field of a message that lies `depth` levels deep.
template <typename Visit>
TFS_INLINE bool for_each_field(Bytes message, int depth, Visit visit) {
  for (Field field; !message.empty();) {
    if (!take_field(message, field, depth) || (field.tag & 7) == kGroupEnd) return false;
    if (!visit(field)) return false;
  }
  return true;
}

bool is_utf8(Bytes text);

}  // namespace tfs::wire
