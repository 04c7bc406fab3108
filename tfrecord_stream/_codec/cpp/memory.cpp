#include "memory.h"

#include <atomic>
#include <cstdlib>
#include <iterator>
#include <new>

#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__ 1
#endif
#endif

namespace tfs::memory {
namespace {

// The sanitizer must see every block's true bounds and lifetime.
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kSmallestKept = SIZE_MAX;
#else
constexpr size_t kSmallestKept = 4 << 10;
#endif
// A process may have only so many mappings.
constexpr size_t kSmallestMapped = 128 << 10;
constexpr size_t kMostKept = 288 << 20;  // Two default windows, and some batches.
constexpr size_t kHeader = 64;  // Holds the capacity.
// A block may be this many sizes larger than was asked for.
constexpr size_t kSlack = 4;

// The free blocks of one of the sizes that `rounded` gives.
struct Shelf {
  std::atomic<uint8_t*> slots[256];
  std::atomic<int> count;
  std::atomic<size_t> last_asked;

  // The lowest slots are used first both ways, so a block is likely to be in the cache still.
  uint8_t* take() {
    for (auto* slot = slots; count > 0 && slot != std::end(slots); ++slot) {
      if (!slot->load(std::memory_order_relaxed)) continue;
      if (uint8_t* block = slot->exchange(nullptr)) return --count, block;
    }
    return nullptr;
  }

  bool put(uint8_t* block) {
    for (auto& slot : slots) {
      uint8_t* empty = slot.load(std::memory_order_relaxed);
      if (!empty && slot.compare_exchange_strong(empty, block)) return ++count, true;
    }
    return false;
  }
};

Shelf shelves[8 * 17 + kSlack];  // From 4 KiB up to beyond kMostKept.
std::atomic<size_t> kept_bytes{0}, requests{0};
std::atomic<double> growth{1};

Shelf* shelf_of(size_t size) {
  const int bits = 63 - leading_zeros(size);
  return shelves + 8 * (bits - 12) + (size >> (bits - 3) & 7);
}

uint8_t* fresh(size_t size) {
  const bool is_small = size < kSmallestMapped || size < kSmallestKept;
  void* start = is_small ? std::malloc(size) : allocate_pages(size);
  if (!start) throw std::bad_alloc();
  *static_cast<size_t*>(start) = size - kHeader;
  return static_cast<uint8_t*>(start) + kHeader;
}

void discard(uint8_t* block) {
  const size_t size = capacity(block) + kHeader;
  if (size < kSmallestMapped || size < kSmallestKept) return std::free(block - kHeader);
  free_pages(block - kHeader, size);
}

// Drops a block of the size that has not been asked for longest.
bool evict_one() {
  Shelf* oldest = nullptr;
  for (Shelf& shelf : shelves) {
    if (shelf.count > 0 && (!oldest || shelf.last_asked < oldest->last_asked)) oldest = &shelf;
  }
  uint8_t* block = oldest ? oldest->take() : nullptr;
  if (!block) return false;
  kept_bytes -= capacity(block);
  discard(block);
  return true;
}

}  // namespace

void grow_limits(double factor) { growth = factor; }

size_t grown(size_t limit) { return static_cast<size_t>(limit * growth); }

uint8_t* acquire(size_t size) {
  if (size > SIZE_MAX / 4) throw std::bad_alloc();
  size += kHeader;
  if (size < kSmallestKept) return fresh(size);
  size = rounded(size);
  if (size > kMostKept) return fresh(size);
  Shelf* const own = shelf_of(size);
  own->last_asked = ++requests;
  for (Shelf* shelf = own; shelf <= own + kSlack; ++shelf) {
    if (uint8_t* block = shelf->take()) {
      shelf->last_asked = requests.load();
      kept_bytes -= capacity(block);
      return block;
    }
  }
  return fresh(size);
}

size_t capacity(const uint8_t* block) { return *reinterpret_cast<const size_t*>(block - kHeader); }

void release(void* memory) {
  auto* block = static_cast<uint8_t*>(memory);
  if (!block) return;
  const size_t room = capacity(block), size = room + kHeader;
  if (size < kSmallestKept || size > kMostKept) return discard(block);
  kept_bytes += room;
  const size_t most = grown(kMostKept);
  while (kept_bytes > most && evict_one()) {
  }
  if (kept_bytes <= most && shelf_of(size)->put(block)) return;
  kept_bytes -= room;
  discard(block);
}

}  // namespace tfs::memory
