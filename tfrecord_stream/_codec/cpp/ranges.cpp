#include "ranges.h"

#include <algorithm>

#include "bulk_copy.h"
#include "crc32c.h"
#include "framing.h"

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

size_t NeighbourReader::end_of_neighbours(size_t first) const {
  // What is copied in the time of one call, and what stays in the processor's cache.
  constexpr int64_t kLongestStep = 8 << 10, kLongestRead = 128 << 10;
  size_t end = first + 1;
  for (; end < ranges_.size() && ranges_[first].size <= kLongestStep; ++end) {
    const Range &last = ranges_[end - 1], &next = ranges_[end];
    if (next.handle != last.handle || next.path != last.path) break;
    if (last.offset < 0 || next.offset < last.offset || next.size > kLongestStep) break;
    if (next.offset - ranges_[first].offset > kLongestRead) break;
    const int64_t step = next.offset - last.offset + next.size - last.size;
    if (step < 0 || step > kLongestStep) break;
  }
  return end;
}

const uint8_t* NeighbourReader::view(size_t index) {
  const Range& range = ranges_[index];
  if (index >= held_end_) {
    const auto hold = [&](size_t end) {
      Range all = range;
      all.size = ranges_[end - 1].offset - range.offset + ranges_[end - 1].size;
      held_ = memory_.room<uint8_t>(all.size + 1), held_end_ = end, held_offset_ = range.offset;
      return reader_.read(all, held_);
    };
    // A neighbour's failure is not this range's.
    if (!hold(end_of_neighbours(index)) && !hold(index + 1)) return nullptr;
  }
  return held_ + (range.offset - held_offset_);
}

bool NeighbourReader::read(size_t index) {
  const Range& range = ranges_[index];
  if (index >= held_end_ && end_of_neighbours(index) == index + 1) {
    return reader_.read(range, range.into);
  }
  const uint8_t* const bytes = view(index);
  if (bytes && range.size) std::memcpy(range.into, bytes, range.size);
  return bytes;
}

int64_t read_ranges(const std::vector<Range>& ranges) {
  NeighbourReader reader(ranges);
  for (size_t index = 0; index < ranges.size(); ++index) {
    if (!reader.read(index)) return static_cast<int64_t>(index);
  }
  return -1;
}

bool read_pages(const std::vector<PagedRange>& ranges, int64_t page_size) {
  // So few that they are checked while they are still in the processor's cache.
  constexpr int64_t kPagesPerRead = 16, kSumSize = sizeof(uint32_t);
  const auto pages_in = [&](int64_t size) { return (size + page_size - 1) / page_size; };
  RangeReader reader;
  std::vector<uint8_t> sums, spare(page_size);
  for (const PagedRange& each : ranges) {
    const Range& range = each.range;
    if (!range.size) continue;
    const auto read = [&](int64_t offset, int64_t size, uint8_t* into) {
      return reader.read({range.handle, offset, size, nullptr, range.path}, into);
    };
    const int64_t start = range.offset, end = start + range.size, first = start / page_size;
    const int64_t header = kSumSize * pages_in(each.block_size), count = pages_in(end) - first;
    sums.resize(kSumSize * count);
    if (!read(kSumSize * first, kSumSize * count, sums.data())) return false;
    const uint8_t* sum = sums.data();
    for (int64_t at = first * page_size, size; at < end; at += size) {
      // Pages that are wanted whole go straight to their place.
      const int64_t whole = at < start ? 0 : std::min((end - at) / page_size, kPagesPerRead);
      size = whole ? whole * page_size : std::min(page_size, each.block_size - at);
      uint8_t* const into = whole ? range.into + (at - start) : spare.data();
      if (!read(header + at, size, into)) return false;
      for (int64_t page = 0; page < size; page += page_size, sum += kSumSize) {
        const Bytes bytes{into + page, into + std::min(page + page_size, size)};
        if (masked_crc(bytes) != load<uint32_t>(sum)) return false;
      }
      if (whole) continue;
      const int64_t from = std::max(at, start), to = std::min(at + size, end);
      std::memcpy(range.into + (from - start), into + (from - at), to - from);
    }
  }
  return true;
}

FileFrames::FileFrames(std::vector<Range> ranges, std::vector<Frame> frames, uint8_t* room,
                       FindHome homes)
    : ranges_(std::move(ranges)),
      frames_(std::move(frames)),
      room_(room),
      find_home_(std::move(homes)) {
  rows = frames_.size();
  for (const Frame& frame : frames_) bytes += frame.size;
  is_fleeting = true;
}

Bytes FileFrames::frame(size_t row) {
  const Frame& frame = frames_[row];
  uint8_t* const begin = current_.room<uint8_t>(frame.size);
  uint8_t* end = begin;
  main_string_ = {};
  for (size_t index = frame.first; index < frame.end; end += ranges_[index++].size) {
    if (!reader_.read(ranges_[index], end)) return {begin, begin};
  }
  return {begin, end};
}

Bytes FileFrames::keep(size_t row, Bytes string) {
  const Frame& frame = frames_[row];
  const size_t size = string.size();
  if ((room_ || frame.home) && main_string_.empty() && size > frame.size / 2 && size <= frame.size) {
    main_string_ = string;
    main_home_ = room_ ? std::exchange(room_, room_ + size) : frame.home;
    return {main_home_, main_home_ + size};
  }
  if (uint8_t* const home = find_home_(size)) {
    bulk_copy(home, string);
    return {home, home + size};
  }
  // malloc would give the pages of many small strings back to the system after each batch.
  constexpr size_t kBlock = 256 << 10;
  if (kept_.empty() || kept_.back().spare() <= size) {
    kept_.emplace_back().room<uint8_t>(std::max(size, kBlock));
  }
  uint8_t* const into = kept_.back().room<uint8_t>(size);
  kept_.back().grow(size);
  bulk_copy(into, string);
  return {into, into + size};
}

bool FileFrames::finish(Bytes frame) {
  const uint32_t crc = crc32c_while_copying(payload_of(frame), main_home_, main_string_);
  return masked(crc) == load<uint32_t>(frame.end - 4);
}

}  // namespace tfs
