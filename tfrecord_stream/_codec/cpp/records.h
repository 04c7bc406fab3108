// Checks frames and parses whatever their Examples hold. Safe to call from any thread.
#pragma once

#include <optional>
#include <vector>

#include "key_table.h"
#include "values.h"

namespace tfs {

struct ParsedRecords {
  // A feature's values, or one step's: a range of `values`.
  struct Cell {
    Kind kind;
    size_t begin, end;
  };
  // A feature has one cell, and a feature list one for each step.
  struct Entry {
    Bytes key;
    bool is_list;
    size_t cells_end;
  };

  Values values;
  std::vector<Cell> cells;
  std::vector<Entry> entries;
  std::vector<size_t> entries_ends;  // One for each row.
  std::vector<int64_t> bad_rows;     // If there are any, the rest is meaningless.
};

// Keys and byte strings in the result point into the frames. Without `wanted`, every key is read.
ParsedRecords parse_records(const std::vector<Bytes>& frames,
                            const std::optional<KeyTable>& wanted);

}  // namespace tfs
