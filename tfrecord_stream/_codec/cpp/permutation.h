// The shuffle of a window. interface.py defines it. Safe to call from any thread.
#pragma once

#include <vector>

#include "values.h"

namespace tfs {

// Of int64. `size` is below 2^32.
Values permutation(uint64_t key, size_t size);

// The `count` numbers from `first` on have an order within that permutation. Each of the ascending
// `places` in this order becomes the number that stands there, less `first`.
void permute_part(uint64_t key, size_t size, size_t first, size_t count,
                  std::vector<int64_t>& places);

}  // namespace tfs
