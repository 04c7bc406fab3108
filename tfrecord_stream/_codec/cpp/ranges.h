// Positioned reads in bulk, so that random access does not pay Python's cost for each record.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "columns.h"

namespace tfs {

struct Range {
  FileHandle handle;
  int64_t offset;
  int64_t size;
  uint8_t* into;  // Room for `size` bytes.
  // If it is set, this file is opened for the read, and `handle` is not used.
  const std::string* path = nullptr;
};

// Keeps the last file that it opened, since neighbouring ranges often lie in the same one.
class RangeReader {
 public:
  RangeReader() = default;
  RangeReader(const RangeReader&) = delete;
  ~RangeReader() { close_file(file_); }

  // Whether the range was read whole.
  bool read(const Range& range, uint8_t* into);

 private:
  const std::string* path_ = nullptr;
  FileHandle file_ = kNoFile;
};

// Reads small ranges that lie close together in one call, which costs more than their gaps do.
class NeighbourReader {
 public:
  explicit NeighbourReader(const std::vector<Range>& ranges) : ranges_(ranges) {}

  // The bytes of a range until the next call, or null. The indices must ascend.
  const uint8_t* view(size_t index);
  // Whether the range was read whole, to its own place.
  bool read(size_t index);

 private:
  // The index after the last range that is worth reading along with this one.
  size_t end_of_neighbours(size_t first) const;

  const std::vector<Range>& ranges_;
  RangeReader reader_;
  Values memory_;
  // The ranges before `held_end_` lie in `held_`, which starts at the byte `held_offset_`.
  uint8_t* held_ = nullptr;
  size_t held_end_ = 0;
  int64_t held_offset_ = 0;
};

// The index of the first range that could not be read whole, or -1. Safe to call from any thread.
int64_t read_ranges(const std::vector<Range>& ranges);

// A range of a block, whose file holds a checksum for each page and then the pages.
struct PagedRange {
  Range range;  // It lies inside the block, and its offset counts from the first page.
  int64_t block_size;
};

// Whether every page that the ranges touch was whole. Safe to call from any thread.
bool read_pages(const std::vector<PagedRange>& ranges, int64_t page_size);

// Reads each frame just before it is parsed, into one buffer that stays in the processor's cache.
// A large value then crosses main memory twice, not four times. For one thread at a time.
class FileFrames final : public FrameSource {
 public:
  struct Frame {
    // Its ranges, whose `into` is not used, and their bytes.
    size_t first, end, size;
    // If it is set, a byte string that makes up most of the frame ends up here.
    uint8_t* home;
  };

  // It gives a place for any other string of some size, or null.
  using FindHome = std::function<uint8_t*(size_t)>;

  // With `room` for all the frames, the strings that make up most of each are laid end to end there.
  FileFrames(std::vector<Range> ranges, std::vector<Frame> frames, uint8_t* room, FindHome homes);

  Bytes frame(size_t row) override;
  Bytes keep(size_t row, Bytes string) override;
  bool finish(Bytes frame) override;

 private:
  std::vector<Range> ranges_;
  std::vector<Frame> frames_;
  RangeReader reader_;
  Values current_;
  uint8_t* room_;
  FindHome find_home_;
  // The string that makes up most of this frame, and where `finish` copies it.
  Bytes main_string_;
  uint8_t* main_home_ = nullptr;
  // The strings without a home, in blocks that never grow.
  std::vector<Values> kept_;
};

}  // namespace tfs
