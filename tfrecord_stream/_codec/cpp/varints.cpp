#include "varints.h"

#include "cpu.h"
#include "wire.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tfs {
namespace {

// Decodes every varint that starts before `stop`.
TFS_INLINE int64_t* decode_scalar(Bytes& packed, const uint8_t* stop, int64_t* out) {
  while (packed.begin < stop) {
    if (packed.size() >= 8) {
      const uint64_t ends = ~load<uint64_t>(packed.begin) & 0x8080808080808080u;
      if (ends) {
        const size_t size = __builtin_ctzll(ends) / 8 + 1;
        packed.begin += size;
        decode_one_varint(packed.begin, size, *out++);
        continue;
      }
    }
    uint64_t value;
    if (!wire::take_varint(packed, value)) return nullptr;
    *out++ = static_cast<int64_t>(value);
  }
  return out;
}

#if defined(__x86_64__)

// The input is taken in blocks of 8 bytes, each of which yields the varints that end in it. No
// block then waits for the one before, as it would if it began where the last varint ended.
//
// The index is the continuation bits of a block and of the 3 bytes before it. The entry moves each
// varint of up to 4 bytes into a 32-bit slot, from 16 bytes whose upper half is the block. The
// slots are ordered so that unpacking them with zeros gives values 0 to 3, then 4 to 7.
struct Shuffles {
  alignas(32) uint8_t entries[1 << 11][32];

  Shuffles() {
    constexpr int kSlots[] = {0, 1, 4, 5, 2, 3, 6, 7};
    std::memset(entries, 0x80, sizeof entries);
    for (int bits = 0; bits < 1 << 11; ++bits) {
      for (int last = 3, count = 0; last < 11; ++last) {
        if (bits >> last & 1) continue;
        int first = last;
        while (last - first < 3 && bits >> (first - 1) & 1) --first;
        for (int byte = first; byte <= last; ++byte) {
          entries[bits][4 * kSlots[count] + byte - first] = static_cast<uint8_t>(byte + 5);
        }
        ++count;
      }
    }
  }
};

const Shuffles kShuffles;

TFS_INLINE const uint8_t* start_of_varint(const uint8_t* at) {
  while (at[-1] & 0x80) --at;
  return at;
}

__attribute__((target("avx2,popcnt"))) int64_t* decode_avx2(Bytes& packed, int64_t* out) {
  const __m256i low_bits = _mm256_set1_epi8(0x7f), zero = _mm256_setzero_si256();
  const __m256i join_bytes = _mm256_set1_epi16(static_cast<int16_t>(0x8001));
  const __m256i join_pairs = _mm256_set1_epi32(0x40000001);
  const uint8_t* at = packed.begin;
  const uint8_t* const end = packed.end;
  while (end - at >= 24) {
    const uint32_t continues =
        _mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(at - 8)));
    const uint32_t pairs = continues & continues >> 1;
    if ((pairs & pairs >> 2) >> 4) {  // A varint of 5 bytes or more.
      Bytes rest{start_of_varint(at), end};
      if (!(out = decode_scalar(rest, at + 24, out))) return nullptr;
      at = rest.begin;
      continue;
    }
#pragma GCC unroll 3
    for (int block = 0; block < 3; ++block, at += 8) {
      const uint32_t bits = continues >> (8 * block + 5) & 0x7ff;
      __m256i values =
          _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at - 8)));
      values = _mm256_shuffle_epi8(
          _mm256_and_si256(values, low_bits),
          _mm256_load_si256(reinterpret_cast<const __m256i*>(kShuffles.entries[bits])));
      values = _mm256_madd_epi16(_mm256_maddubs_epi16(join_bytes, values), join_pairs);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_unpacklo_epi32(values, zero));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + 4), _mm256_unpackhi_epi32(values, zero));
      out += 8 - __builtin_popcount(bits >> 3);
    }
  }
  packed.begin = start_of_varint(at);
  return out;
}

#endif

}  // namespace

int64_t* decode_varints(Bytes packed, int64_t* out) {
#if defined(__x86_64__)
  if (packed.size() >= 24 && cpu::has_avx2() && !(out = decode_avx2(packed, out))) return nullptr;
#endif
  return decode_scalar(packed, packed.end, out);
}

}  // namespace tfs
