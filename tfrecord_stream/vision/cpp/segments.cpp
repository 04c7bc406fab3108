#include "segments.h"

#include <cstring>

namespace tfs::vision {
namespace {

constexpr uint8_t kMarker = 0xff;
constexpr uint8_t kFirstRestart = 0xd0;
constexpr size_t kRestartCycle = 8;

}  // namespace

size_t Segments::load(Bytes scan) {
  if (data_.size() < scan.size + kPadding) data_.resize(scan.size + kPadding);
  bounds_.assign(1, 0);
  const uint8_t* next = scan.data;
  const uint8_t* const last = scan.data + scan.size;
  size_t size = 0;
  while (next < last) {
    const auto* marker = static_cast<const uint8_t*>(std::memchr(next, kMarker, last - next));
    const size_t plain = (marker ? marker : last) - next;
    std::memcpy(&data_[size], next, plain);
    size += plain;
    next += plain;
    while (next < last && *next == kMarker) ++next;
    if (next == last) break;
    const uint8_t kind = *next++;
    if (kind == 0) {
      data_[size++] = kMarker;
    } else if (kind == kFirstRestart + count() % kRestartCycle) {
      bounds_.push_back(size);
    } else {
      next -= 2;
      break;
    }
  }
  bounds_.push_back(size);
  // What an earlier image left here must not decide how a damaged one fails.
  std::memset(&data_[size], 0, kPadding);
  return next - scan.data;
}

}  // namespace tfs::vision
