// Reads some fields of any protobuf message into columns. messages.py compiles its tables.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "values.h"

namespace tfs {

// As descriptor.proto numbers them.
enum class FieldType : uint8_t {
  kDouble = 1, kFloat, kInt64, kUint64, kInt32, kFixed64, kFixed32, kBool, kString, kGroup,
  kMessage, kBytes, kUint32, kEnum, kSfixed32, kSfixed64, kSint32, kSint64,
};

// What is made of a field.
struct Target {
  enum Role : uint8_t {
    kValues,   // Its numbers, its strings or the bytes of its messages, in a column.
    kInside,   // The fields of its messages, by a node.
    kEntry,    // The same for the entry of a map that has the key.
    kEntries,  // The same for all entries, each key once.
  };
  Role role = kValues;
  uint32_t index = 0;  // Of the column or the node.
  std::string key;     // A string, or the bytes that a number would have in a column.
};

struct FieldSpec {
  uint32_t number = 0;
  FieldType type = FieldType::kBytes;
  bool is_repeated = false;
  int oneof = -1;
  std::vector<int32_t> known;  // The values of a closed enum. Any other is an unknown field.
  std::vector<Target> targets;
};

// A message at one place on the paths, with all the fields that it declares. The first is the root.
using NodeSpec = std::vector<FieldSpec>;

// Why a record cannot be read.
struct WalkFault {
  enum Cause : uint8_t { kFrame, kMalformed, kWireType, kTooDeep, kOtherMessage };
  int64_t row = 0;
  Cause cause = kFrame;
  uint32_t node = 0, field = 0;  // The number is 0 if not even a tag could be read.
};

struct Walked {
  // By column: numbers in the field's own type, or a `Bytes` for each string.
  std::vector<Values> columns;
  // By column and by node, where it is repeated: the int64 bounds of its rows in its parent.
  std::vector<Values> column_bounds, node_bounds;
  std::vector<WalkFault> faults;  // If there are any, the rest is meaningless.
  std::vector<std::unique_ptr<std::string>> merged;  // Messages that came in several parts.
};

// Immutable, so any number of threads may walk at once.
class Walker {
 public:
  // A column's default has the bytes of one value, or of its string. Throws std::invalid_argument.
  Walker(std::vector<NodeSpec> nodes, std::vector<std::string> defaults);
  ~Walker();

  // Strings in the result point into the frames, into this walker or into `merged`.
  Walked walk(const std::vector<Bytes>& frames) const;

  struct Tables;

 private:
  std::unique_ptr<const Tables> tables_;
};

}  // namespace tfs
