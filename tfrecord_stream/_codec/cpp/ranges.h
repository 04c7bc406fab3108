// Many positioned reads in one call, so that random access does not pay Python's cost for each.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <vector>

namespace tfs {

struct Range {
  int descriptor;
  int64_t offset;
  int64_t size;
  uint8_t* into;
};

// The index of the first range that could not be read whole, or -1. Safe to call from any thread.
inline int64_t read_ranges(const std::vector<Range>& ranges) {
  for (size_t index = 0; index < ranges.size(); ++index) {
    const Range& range = ranges[index];
    for (int64_t done = 0; done < range.size;) {
      const ssize_t got =
          pread(range.descriptor, range.into + done, range.size - done, range.offset + done);
      if (got > 0) {
        done += got;
      } else if (got == 0 || errno != EINTR) {
        return static_cast<int64_t>(index);
      }
    }
  }
  return -1;
}

}  // namespace tfs
