// Large blocks that are used again, because fresh pages cost more than parsing into them does.
// Safe on any thread, and across a fork: nothing here takes a lock.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tfs::memory {

// At least `size` uninitialised bytes, aligned to 16. Throws std::bad_alloc.
uint8_t* acquire(size_t size);

size_t capacity(const uint8_t* block);

// Accepts null. A bounded amount is kept for `acquire`; the rest goes back to the system.
void release(void* block);

}  // namespace tfs::memory
