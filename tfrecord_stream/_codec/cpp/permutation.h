// The shuffle of a window. interface.py defines it. Safe to call from any thread.
#pragma once

#include "values.h"

namespace tfs {

// Of int64. `size` is below 2^32.
Values permutation(uint64_t key, size_t size);

}  // namespace tfs
