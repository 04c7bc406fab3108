// Copies bytes that will have left the cache before they are used, as a batch of images does.
#pragma once

#include "bytes.h"

#if TFS_X86_64
#include <emmintrin.h>
#endif

namespace tfs {

// memcpy first loads the memory that it overwrites, unless a single copy is larger than the cache.
// Streaming stores do not, which makes them about twice as fast.
inline void bulk_copy(uint8_t* to, Bytes from) {
#if TFS_X86_64
  constexpr size_t kLine = 64, kWorthStreaming = 16 << 10;
  if (from.size() >= kWorthStreaming) {
    const size_t head = (kLine - reinterpret_cast<uintptr_t>(to) % kLine) % kLine;
    std::memcpy(to, from.begin, head);
    for (to += head, from.begin += head; from.size() >= kLine; to += kLine, from.begin += kLine) {
      for (size_t part = 0; part < kLine / sizeof(__m128i); ++part) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to) + part,
                         _mm_loadu_si128(reinterpret_cast<const __m128i*>(from.begin) + part));
      }
    }
    _mm_sfence();  // Other threads might otherwise see later stores first.
  }
#endif
  if (!from.empty()) std::memcpy(to, from.begin, from.size());
}

}  // namespace tfs
