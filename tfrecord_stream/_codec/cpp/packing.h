// The loops behind `pack`. All are safe on any thread.
#pragma once

#include <vector>

#include "values.h"

namespace tfs {

Values concatenate(const std::vector<Bytes>& spans);

// Some values of a record in a packed row, and what follows them there.
struct Segment {
  Bytes values;
  size_t separators;
  size_t padding;  // Only a row's last has any.
};

// `separator` and `pad` are one value each.
Values pack(const std::vector<Segment>& segments, Bytes separator, Bytes pad);

// Each value's position in its segment, and its segment's number in its row. Both are 0 in padding.
std::pair<Values, Values> pack_ids(const std::vector<Segment>& segments, size_t value_size, size_t length);

// Each item's bin. The longest item goes first, each into the fullest bin that has room for it, and
// ties go to the earlier item or bin. Saved states depend on this result.
std::vector<int64_t> best_fit(const std::vector<int64_t>& lengths, int64_t capacity);

}  // namespace tfs
