// Positioned reads in bulk, so that random access does not pay Python's cost for each record.
#pragma once

#include <memory>
#include <vector>

#include "columns.h"

namespace tfs {

struct Range {
  int descriptor;
  int64_t offset;
  int64_t size;
  uint8_t* into;  // Room for `size` bytes.
};

// The index of the first range that could not be read whole, or -1. Safe to call from any thread.
int64_t read_ranges(const std::vector<Range>& ranges);

// Reads each frame just before it is parsed, into one buffer that stays in the processor's cache.
// A large value then crosses main memory twice, not four times. For one thread at a time.
class FileFrames final : public FrameSource {
 public:
  // A byte string that makes up most of its frame ends up at its range's `into`, if that is set.
  explicit FileFrames(std::vector<Range> ranges);

  Bytes frame(size_t row) override;
  Bytes keep(size_t row, Bytes string) override;

 private:
  std::vector<Range> ranges_;
  Values current_;
  std::vector<std::unique_ptr<uint8_t[]>> kept_;
};

}  // namespace tfs
