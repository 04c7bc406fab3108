// The loops behind `pack`. All are safe on any thread.
#pragma once

#include <vector>

#include "values.h"

namespace tfs {

Values concatenate(const std::vector<Bytes>& spans);

// values[i], counts[i] times, for each i. No count is negative.
Values repeat(const int64_t* values, const int64_t* counts, size_t size);

// Each item's bin. The longest item goes first, each into the fullest bin that has room for it, and
// ties go to the earlier item or bin. Saved states depend on this result.
std::vector<int64_t> best_fit(const std::vector<int64_t>& lengths, int64_t capacity);

}  // namespace tfs
