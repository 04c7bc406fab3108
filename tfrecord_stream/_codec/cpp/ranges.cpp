#include "ranges.h"

#include <unistd.h>

#include <cerrno>

namespace tfs {
namespace {

bool read_whole(const Range& range, uint8_t* into) {
  for (int64_t done = 0; done < range.size;) {
    const ssize_t got = pread(range.descriptor, into + done, range.size - done, range.offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace

int64_t read_ranges(const std::vector<Range>& ranges) {
  for (size_t index = 0; index < ranges.size(); ++index) {
    if (!read_whole(ranges[index], ranges[index].into)) return static_cast<int64_t>(index);
  }
  return -1;
}

FileFrames::FileFrames(std::vector<Range> ranges) : ranges_(std::move(ranges)) {
  rows = ranges_.size();
  for (const Range& range : ranges_) bytes += range.size;
  is_fleeting = true;
}

Bytes FileFrames::frame(size_t row) {
  uint8_t* const into = current_.room<uint8_t>(ranges_[row].size);
  return {into, read_whole(ranges_[row], into) ? into + ranges_[row].size : into};
}

Bytes FileFrames::keep(size_t row, Bytes string) {
  Range& range = ranges_[row];
  const size_t room = range.size;
  uint8_t* into = nullptr;
  if (string.size() > room / 2 && string.size() <= room) into = std::exchange(range.into, nullptr);
  if (!into) into = kept_.emplace_back(new uint8_t[string.size()]).get();
  std::memcpy(into, string.begin, string.size());
  return {into, into + string.size()};
}

}  // namespace tfs
