// Checks frames and parses their Examples into columns. interface.py documents the rules.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "example.h"
#include "ids.h"
#include "key_table.h"
#include "pattern.h"

namespace tfs {

struct ColumnSpec {
  std::string key;
  Kind kind = kNone;
  bool is_sequence = false;
  bool is_joined = false;
  bool is_variable = false;
  size_t width = 1;
  std::optional<std::string> fallback;  // A serialised Feature.
  std::shared_ptr<const Ids> ids = nullptr;
  bool is_nullable = false;
  bool is_stacked = false;  // On the column before it, whose form it must have.

  bool holds_strings() const { return kind == kBytes && !is_joined && !ids; }
  Kind kind_of_values() const { return ids ? kInt : kind; }
  size_t unit_size() const { return is_joined ? 1 : value_size(kind_of_values()); }
  bool is_one_number() const {
    return width == 1 && !is_variable && !is_sequence && kind_of_values() != kBytes;
  }
};

struct Column {
  Values values;
  Values value_bounds;  // Of int64, for a variable column: where each row or step starts.
  Values step_bounds;   // Of int64, for a sequence: where each row's steps start.
  Values absent_cells;  // Of int64, for a nullable column.
  Values absent_lists;
};

// The int64 offsets that the byte strings which `strings` points to have when they are joined.
Values offsets_of_strings(const Values& strings);

// Their buffer, and those offsets.
std::pair<Values, Values> join_strings(const Values& strings);

struct ParsedColumns {
  std::vector<Column> columns;   // Meaningless if there are bad rows. Stacked ones are empty.
  std::vector<int64_t> bad_rows;
};

// Gives the parser one frame after another.
class FrameSource {
 public:
  size_t rows = 0;
  size_t bytes = 0;
  // Whether a frame is gone when the next is asked for. Its byte strings then need `keep`, and
  // its payload is checked last, by `finish`.
  bool is_fleeting = false;

  virtual Bytes frame(size_t row) = 0;
  virtual Bytes keep(size_t, Bytes string) { return string; }
  virtual bool finish(Bytes) { return true; }

 protected:
  ~FrameSource() = default;
};

// Immutable, so any number of threads may parse at once.
class ColumnParser {
 public:
  explicit ColumnParser(std::vector<ColumnSpec> specs, bool is_exhaustive = false);

  // Byte strings in the result point into the frames or into this parser.
  ParsedColumns parse(const std::vector<Bytes>& frames) const;
  ParsedColumns parse(FrameSource& source) const;

  const std::vector<ColumnSpec>& specs() const { return specs_; }

 private:
  // A column, and the slot where its key's value is noted. Columns may share a key.
  struct Link {
    uint32_t column;
    uint32_t slot;
  };

  // What one call has learnt of its records' layout.
  struct Prediction {
    Pattern pattern;
    std::vector<Link> rest;  // The columns that the pattern does not fill itself.
    int credit = 0;          // Falls with each miss. Below 0, it counts rows until the next try.
  };

  static size_t parse_groups(FrameSource& source, size_t row, Prediction& prediction,
                             size_t& bytes_done);
  bool parse_predicted(Bytes payload, size_t rows_left, Prediction& prediction,
                       std::vector<Stored>& slots, Column* columns) const;
  void learn(Bytes payload, Prediction& prediction, Stored* slots, Column* columns) const;
  bool parse_row(Bytes payload, std::vector<Stored>& slots, Column* columns) const;

  std::vector<ColumnSpec> specs_;
  KeyTable keys_;
  size_t slot_count_ = 0;
  bool is_exhaustive_;
  std::vector<bool> is_read_;  // By slot.
  // Single numbers have loops of their own, because tables have dozens of them in every record.
  std::vector<Link> single_ints_, single_floats_, others_;
};

}  // namespace tfs
