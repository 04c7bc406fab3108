// Reads a few offsets from the middle of index files. interface.py documents the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bytes.h"

namespace tfs {

struct Lookup {
  int64_t file, start, size, skipped, count;
};

// Appends where `count` records start and where the last ends, from lines of "offset size".
// The lines on either side must agree with them.
bool parse_offsets(Bytes text, int64_t skipped, int64_t count, std::vector<int64_t>& offsets);

// The start of the line after `lines_before` + i newlines, wherever that is a multiple of `every`.
// It adds the newlines in `text` to `lines_before`.
std::vector<int64_t> mark_lines(Bytes text, int64_t every, int64_t& lines_before);

// Safe to call from any thread. It keeps no file open.
std::optional<std::vector<int64_t>> read_offsets(const std::vector<std::string>& paths,
                                                 const std::vector<Lookup>& lookups);

}  // namespace tfs
