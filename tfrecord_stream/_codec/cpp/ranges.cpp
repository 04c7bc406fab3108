#include "ranges.h"

#include "bulk_copy.h"

namespace tfs {

bool RangeReader::read(const Range& range, uint8_t* into) {
  if (!range.size) return true;
  if (range.path && range.path != path_) {
    close_file(std::exchange(file_, kNoFile));
    file_ = open_to_read(range.path->c_str());
    path_ = range.path;
  }
  return read_at(range.path ? file_ : range.handle, into, range.size, range.offset);
}

int64_t read_ranges(const std::vector<Range>& ranges) {
  RangeReader reader;
  for (size_t index = 0; index < ranges.size(); ++index) {
    if (!reader.read(ranges[index], ranges[index].into)) return static_cast<int64_t>(index);
  }
  return -1;
}

FileFrames::FileFrames(std::vector<Range> ranges, std::vector<Frame> frames)
    : ranges_(std::move(ranges)), frames_(std::move(frames)) {
  rows = frames_.size();
  for (const Frame& frame : frames_) bytes += frame.size;
  is_fleeting = true;
}

Bytes FileFrames::frame(size_t row) {
  const Frame& frame = frames_[row];
  uint8_t* const begin = current_.room<uint8_t>(frame.size);
  uint8_t* end = begin;
  for (size_t index = frame.first; index < frame.end; end += ranges_[index++].size) {
    if (!reader_.read(ranges_[index], end)) return {begin, begin};
  }
  return {begin, end};
}

Bytes FileFrames::keep(size_t row, Bytes string) {
  Frame& frame = frames_[row];
  const size_t room = frame.size;
  uint8_t* into = nullptr;
  if (string.size() > room / 2 && string.size() <= room) into = std::exchange(frame.home, nullptr);
  if (!into) into = kept_.emplace_back(new uint8_t[string.size()]).get();
  bulk_copy(into, string);
  return {into, into + string.size()};
}

}  // namespace tfs
