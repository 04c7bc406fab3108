// Large blocks that are used again, because fresh pages cost more than parsing into them does.
// Safe on any thread, and across a fork: nothing here takes a lock.
#pragma once

#include <cstddef>
#include <cstdint>

#include "platform.h"

namespace tfs::memory {

// Up to one of eight steps in each doubling, so that similar sizes share blocks. For 8 or more.
inline size_t rounded(size_t size) {
  const size_t step = size_t{1} << (60 - leading_zeros(size));
  return (size + step - 1) / step * step;
}

// Many threads hold more at once than a few do, so the limits on what is kept grow with them.
void grow_limits(double factor);
size_t grown(size_t limit);

// At least `size` uninitialised bytes, aligned to 16. Throws std::bad_alloc.
uint8_t* acquire(size_t size);

size_t capacity(const uint8_t* block);

// Accepts null. A bounded amount is kept for `acquire`; the rest goes back to the system.
void release(void* block);

}  // namespace tfs::memory
