#include "memory.h"

#include <sys/mman.h>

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
constexpr size_t kSmallestKept = 128 << 10;
#endif
constexpr size_t kMostKept = 160 << 20;
constexpr size_t kHeader = 64;  // Holds the capacity.


std::atomic<uint8_t*> kept[32];
std::atomic<size_t> kept_bytes{0};
std::atomic<size_t> next_evicted{0};

uint8_t* with_header(void* start, size_t size) {
  *static_cast<size_t*>(start) = size - kHeader;
  return static_cast<uint8_t*>(start) + kHeader;
}

void unmap(uint8_t* block) {
  kept_bytes -= capacity(block);
  munmap(block - kHeader, capacity(block) + kHeader);
}

// Makes room by dropping a block, so that sizes which are no longer asked for do not stay.
void evict_one() {
  if (uint8_t* block = kept[next_evicted++ % std::size(kept)].exchange(nullptr)) unmap(block);
}

void keep(uint8_t* block) {
  for (size_t turn = 0; turn < 2 * std::size(kept); ++turn) {
    for (auto& slot : kept) {
      uint8_t* empty = nullptr;
      if (kept_bytes <= kMostKept && slot.compare_exchange_strong(empty, block)) return;
    }
    evict_one();
  }
  unmap(block);
}

}  // namespace

uint8_t* acquire(size_t size) {
  if (size > SIZE_MAX / 4) throw std::bad_alloc();
  if (size < kSmallestKept) {
    void* start = std::malloc(size + kHeader);
    if (!start) throw std::bad_alloc();
    return with_header(start, size + kHeader);
  }
  for (auto& slot : kept) {
    // A block is taken out before its header is read, since another thread may unmap it.
    uint8_t* block = slot.load(std::memory_order_relaxed) ? slot.exchange(nullptr) : nullptr;
    if (!block) continue;
    if (capacity(block) >= size && capacity(block) <= size + size / 2) {
      kept_bytes -= capacity(block);
      return block;
    }
    if ((block = slot.exchange(block))) unmap(block);
  }
  size = rounded(size + kHeader);
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (size >= 2 << 20) madvise(start, size, MADV_HUGEPAGE);
#endif
  return with_header(start, size);
}

size_t capacity(const uint8_t* block) { return *reinterpret_cast<const size_t*>(block - kHeader); }

void release(void* memory) {
  auto* block = static_cast<uint8_t*>(memory);
  if (!block) return;
  if (capacity(block) < kSmallestKept) return std::free(block - kHeader);
  kept_bytes += capacity(block);
  capacity(block) > kMostKept ? unmap(block) : keep(block);
}

}  // namespace tfs::memory
