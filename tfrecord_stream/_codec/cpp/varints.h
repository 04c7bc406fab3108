// Packed varints, with AVX-512, AVX2 or NEON where there is one. Safe to call from any thread.
#pragma once

#include "bytes.h"

namespace tfs {

// `decode_varints` may overwrite this many values past its last.
constexpr size_t kVarintSlack = 16;

// Decodes into `out`, which has room for packed.size() + kVarintSlack values, and returns the end
// of what it decoded, or null for malformed input. The byte before `packed` must end a varint, as
// the field's length or tag does, and the 8 before it must be readable. If the output
// `outgrows_cache`, it may use streaming stores.
int64_t* decode_varints(Bytes packed, int64_t* out, bool outgrows_cache);

// Decodes `size` bytes (1 to 8) before `end` without branching on them. False unless they are
// exactly one varint.
TFS_INLINE bool decode_one_varint(const uint8_t* end, size_t size, int64_t& value) {
  constexpr uint64_t kContinues = 0x8080808080808080u;
  uint64_t word = load_last(end, size);
  const bool is_one = (word & kContinues) == (kContinues >> 8) >> (64 - 8 * size);
  word = (word & 0x007f007f007f007fu) | (word & 0x7f007f007f007f00u) >> 1;
  word = (word & 0x00003fff00003fffu) | (word & 0x3fff00003fff0000u) >> 2;
  value = static_cast<int64_t>((word & 0x0fffffffu) | (word & 0x0fffffff00000000u) >> 4);
  return is_one;
}

}  // namespace tfs
