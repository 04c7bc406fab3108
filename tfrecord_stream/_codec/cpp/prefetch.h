// Hints that bring memory into the processor's cache, where shuffled records seldom are.
#pragma once

#include <algorithm>

#include "bytes.h"

namespace tfs {

// A burst of requests stalls the processor, so a long loop asks for one line in each round.
class Coming {
 public:
  // It first asks for all that is left of the record before.
  void expect(Bytes record) {
    while (next_ < end_) ask();
    const auto begin = reinterpret_cast<uintptr_t>(record.begin);
    next_ = begin / kLine * kLine, end_ = begin + std::min<size_t>(record.size(), kMostBytes);
  }

  TFS_INLINE void ask() {
    if (next_ < end_) prefetch_line(reinterpret_cast<const void*>(next_));
    next_ += kLine;
  }

 private:
  // The processor follows a longer record by itself.
  static constexpr size_t kLine = 64, kMostBytes = 2048;

  uintptr_t next_ = 0, end_ = 0;
};

// The parser sets it, and the loops that decode values work it off.
inline thread_local Coming coming;

// For a loop that fills about `lines` lines in each round.
TFS_INLINE void prefetch_output(const void* at, size_t lines) {
  const uintptr_t ahead = reinterpret_cast<uintptr_t>(at) + (8 << 10);
  for (size_t line = 0; line < lines; ++line) {
    prefetch_line(reinterpret_cast<const void*>(ahead + 64 * line));
  }
}

}  // namespace tfs
