// The coded data of a JPEG scan, without its byte stuffing, so that reading bits needs no branch.
#pragma once

#include <vector>

#include "image.h"

namespace tfs::vision {

// A scan has one segment for each restart interval.
class Segments {
 public:
  // This many bytes may be read beyond the end of any segment.
  static constexpr size_t kPadding = 4096;

  // Reads up to the first marker that is not the next restart marker. Returns where it is.
  size_t load(Bytes scan);

  size_t count() const { return bounds_.size() - 1; }
  const uint8_t* begin(size_t segment) const { return data_.data() + bounds_[segment]; }
  const uint8_t* end(size_t segment) const { return begin(segment + 1); }

 private:
  std::vector<uint8_t> data_;
  std::vector<size_t> bounds_{0};
};

}  // namespace tfs::vision
