// Byte ranges and unaligned loads. The core supports little-endian machines only.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "platform.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the native core needs a little-endian machine; the Python backend works everywhere"
#endif

namespace tfs {

struct Bytes {
  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;

  size_t size() const { return static_cast<size_t>(end - begin); }
  bool empty() const { return begin == end; }
};

// The parser loads whole words that end inside a payload, and so may start this far before it. A
// frame's header provides these bytes; any other input must be padded.
constexpr size_t kReadBehind = 12;

template <typename T>
TFS_INLINE T load(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// The `size` bytes before `end`, for a size of 1 to 8.
TFS_INLINE uint64_t load_last(const uint8_t* end, size_t size) {
  return load<uint64_t>(end - 8) >> (64 - 8 * size);
}

}  // namespace tfs
