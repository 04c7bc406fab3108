// Copies bytes that will have left the cache before they are used, as a batch of images does.
#pragma once

#include "bytes.h"

#if TFS_X86_64
#include <emmintrin.h>
#endif

namespace tfs {

// Other threads might otherwise see later stores first.
TFS_INLINE void finish_streaming_stores() {
#if TFS_X86_64
  _mm_sfence();
#endif
}

// memcpy first loads the memory that it overwrites, unless a single copy is larger than the cache.
// Streaming stores do not, which makes them about twice as fast.
//
// They leave the processor mostly idle, so other work can be done between the lines.
class BulkCopy {
 public:
  static constexpr size_t kLine = 64;

  BulkCopy(uint8_t* to, Bytes from) : to_(to), from_(from) {
    if (!TFS_X86_64 || from.size() < kWorthStreaming) return;
    const size_t head = (kLine - reinterpret_cast<uintptr_t>(to) % kLine) % kLine;
    std::memcpy(to_, from_.begin, head);
    advance(head);
    is_streaming_ = true;
  }

  size_t lines_left() const { return is_streaming_ ? from_.size() / kLine : 0; }

  TFS_INLINE void copy_line() {
#if TFS_X86_64
    // The processor's own prefetching stops at the end of each page.
    if (from_.size() > kAhead) prefetch_line(from_.begin + kAhead);
    TFS_UNROLL(4)
    for (size_t part = 0; part < kLine / sizeof(__m128i); ++part) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to_) + part,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from_.begin) + part));
    }
    advance(kLine);
#endif
  }

  void finish() {
    for (size_t lines = lines_left(); lines; --lines) copy_line();
    if (is_streaming_) finish_streaming_stores();
    if (!from_.empty()) std::memcpy(to_, from_.begin, from_.size());
  }

 private:
  static constexpr size_t kWorthStreaming = 4 << 10, kAhead = 2 << 10;

  void advance(size_t bytes) {
    to_ += bytes;
    from_.begin += bytes;
  }

  uint8_t* to_;
  Bytes from_;
  bool is_streaming_ = false;
};

inline void bulk_copy(uint8_t* to, Bytes from) { BulkCopy(to, from).finish(); }

}  // namespace tfs
