#include "inflate.h"

#ifdef TFS_LIBDEFLATE

#include <libdeflate.h>

#include <new>

namespace tfs::vision {
namespace {

// At best, two bits stand for 258 bytes.
constexpr double kMaxGrowth = 1032;

}  // namespace

const char* libdeflate_version() { return LIBDEFLATE_VERSION_STRING; }

uint32_t crc32_of(Bytes data) { return libdeflate_crc32(0, data.data, data.size); }

Inflater::~Inflater() {
  if (decompressor_) libdeflate_free_decompressor(decompressor_);
}

uint8_t* Inflater::inflate(Bytes stream, double size) {
  constexpr char kTooLittle[] = "it holds fewer pixels than it declares";
  if (size > kMaxGrowth * stream.size) throw BrokenImage(kTooLittle);
  if (!decompressor_ && !(decompressor_ = libdeflate_alloc_decompressor())) throw std::bad_alloc();
  const auto wanted = static_cast<size_t>(size);
  // Some encoders write more than the image, and other decoders ignore that.
  for (const size_t room : {wanted + kPadding, 2 * wanted + 64 * kPadding}) {
    if (capacity_ < room) {
      buffer_.reset(new uint8_t[room]);
      capacity_ = room;
    }
    size_t found = 0;
    const auto result = libdeflate_zlib_decompress(decompressor_, stream.data, stream.size,
                                                   buffer_.get(), room, &found);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE) continue;
    if (result != LIBDEFLATE_SUCCESS) break;
    if (found < wanted) throw BrokenImage(kTooLittle);
    return buffer_.get();
  }
  throw BrokenImage("its compressed data is damaged or ends early");
}

}  // namespace tfs::vision

#else

namespace tfs::vision {

constexpr char kMissing[] = "this build has no libdeflate";

const char* libdeflate_version() { return nullptr; }
uint32_t crc32_of(Bytes) { throw std::logic_error(kMissing); }
Inflater::~Inflater() = default;
uint8_t* Inflater::inflate(Bytes, double) { throw std::logic_error(kMissing); }

}  // namespace tfs::vision

#endif
