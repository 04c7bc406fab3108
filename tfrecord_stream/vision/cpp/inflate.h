// What the PNG reader needs of libdeflate. A build may lack it, and then reads no PNG.
#pragma once

#include <memory>

#include "image.h"

struct libdeflate_decompressor;

namespace tfs::vision {

// Such as "1.14", or null without it. Nothing else here may then be called.
const char* libdeflate_version();

uint32_t crc32_of(Bytes data);

// For one thread at a time. It keeps its memory from one call to the next.
class Inflater {
 public:
  // This many bytes follow a result. libdeflate's fast loop stops some hundred before the end.
  static constexpr size_t kPadding = 1024;

  Inflater() = default;
  ~Inflater();
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  // The first `size` bytes of a zlib stream, which last until the next call. Throws BrokenImage,
  // and takes no memory for more than the stream could hold.
  uint8_t* inflate(Bytes stream, double size);

 private:
  libdeflate_decompressor* decompressor_ = nullptr;
  std::unique_ptr<uint8_t[]> buffer_;
  size_t capacity_ = 0;
};

}  // namespace tfs::vision
