// What a `Walker` looks up for each tag, and what each of its nodes holds.
#pragma once

#include "walker.h"
#include "wire.h"

namespace tfs {

constexpr wire::Type wire_type_of(FieldType type) {
  using T = FieldType;
  if (type == T::kDouble || type == T::kFixed64 || type == T::kSfixed64) return wire::kFixed64;
  if (type == T::kFloat || type == T::kFixed32 || type == T::kSfixed32) return wire::kFixed32;
  if (type == T::kString || type == T::kBytes || type == T::kMessage) return wire::kDelimited;
  return type == T::kGroup ? wire::kGroupStart : wire::kVarint;
}

constexpr bool is_message(FieldType type) {
  return type == FieldType::kMessage || type == FieldType::kGroup;
}

constexpr bool is_number(FieldType type) {
  return wire_type_of(type) != wire::kDelimited && type != FieldType::kGroup;
}

// What one value takes in a column.
constexpr size_t value_size(FieldType type) {
  using T = FieldType;
  if (!is_number(type)) return sizeof(Bytes);
  const bool is_wide = type == T::kInt64 || type == T::kUint64 || type == T::kSint64;
  return type == T::kBool ? 1 : is_wide || wire_type_of(type) == wire::kFixed64 ? 8 : 4;
}

// Its lowest bytes are the value.
TFS_INLINE uint64_t from_varint(FieldType type, uint64_t bits) {
  if (type == FieldType::kBool) return bits != 0;
  if (type == FieldType::kSint32) bits &= UINT32_MAX;
  const bool is_zigzag = type == FieldType::kSint32 || type == FieldType::kSint64;
  return is_zigzag ? (bits >> 1) ^ (0 - (bits & 1)) : bits;
}

struct Walker::Tables {
  // The usual cases, which need no second look at the field. The rest are `kGeneral`.
  enum class Op : uint8_t {
    kGeneral, kSkip8, kSkip4, kSkipVarint, kSkipDelimited, kSet8, kSet4, kSetVarint, kElement,
  };

  struct Action {
    Op op = Op::kGeneral;
    FieldType type = FieldType::kBytes;
    uint32_t index = 0;  // Of its one target.
  };

  // A column with one value for each message of a node.
  struct Single {
    uint32_t column, size;
    uint8_t initial[sizeof(Bytes)];
  };

  struct Node {
    NodeSpec fields;  // By number.
    Action by_short_tag[128];
    // These include what lies in its messages that are not repeated.
    std::vector<Single> singles;
    std::vector<uint32_t> lists, repeated_nodes, oneofs, deferred;
    uint32_t first_oneof = 0;

    const FieldSpec* find(uint32_t number) const;
  };

  Tables(std::vector<NodeSpec> specs, std::vector<std::string> defaults);

  std::vector<Node> nodes;
  std::vector<std::string> defaults;
  std::vector<uint32_t> value_sizes;
  // The targets whose messages are collected first, since later ones may change the earlier.
  std::vector<const Target*> deferred;
  // By column and by node: its place in `deferred`, if it has one.
  std::vector<uint32_t> deferred_of_column, deferred_of_node;
  uint32_t oneof_count = 0;

 private:
  void compile(uint32_t node, int depth, std::vector<bool>& is_used);
  void compile(Node& node, const FieldSpec& field, const Target& target);
};

}  // namespace tfs
