// Matches a group of rows side by side, one entry at a time, with AVX2.
#include <array>

#include "cpu.h"
#include "pattern.h"

#if TFS_X86_64
#include <immintrin.h>
#endif

namespace tfs {

#if TFS_X86_64

#define TFS_VECTORS TFS_TARGET("avx2")

namespace {

using Places = std::array<const uint8_t*, Pattern::kGroup>;

TFS_VECTORS TFS_INLINE __m256i repeated(uint64_t word) {
  return _mm256_set1_epi64x(static_cast<int64_t>(word));
}

// For each row, the two words that start `offset` bytes after its place.
struct Words {
  __m256i first, second;

  TFS_VECTORS TFS_INLINE Words(const Places& at, size_t offset) {
    const auto words = [&](size_t row) { return reinterpret_cast<const __m128i*>(at[row] + offset); };
    const __m256i even = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(words(0))),
                                                 _mm_loadu_si128(words(2)), 1);
    const __m256i odd = _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128(words(1))),
                                                _mm_loadu_si128(words(3)), 1);
    first = _mm256_unpacklo_epi64(even, odd);
    second = _mm256_unpackhi_epi64(even, odd);
  }
};

// `wrong` collects set bits where a word is not `base` plus the size in each of the `per_byte`.
TFS_VECTORS TFS_INLINE __m256i compared(__m256i wrong, __m256i words, uint64_t base,
                                        uint64_t per_byte, __m256i sizes) {
  const __m256i added = _mm256_sign_epi8(sizes, repeated(per_byte));
  return _mm256_or_si256(wrong, _mm256_xor_si256(_mm256_sub_epi8(words, added), repeated(base)));
}

// Each word starts with a varint of as many bytes as `sizes` says, or else `wrong` gets a bit.
TFS_VECTORS TFS_INLINE __m256i decoded(__m256i words, __m256i sizes, __m256i& wrong) {
  const __m256i inside = _mm256_cmpgt_epi8(sizes, repeated(0x0706050403020100u));
  const __m256i not_last = _mm256_srli_epi64(inside, 8), low_bits = _mm256_set1_epi8(0x7f);
  const __m256i beyond_8 = _mm256_andnot_si256(_mm256_set1_epi8(7),
                                               _mm256_sub_epi8(sizes, _mm256_set1_epi8(1)));
  words = _mm256_and_si256(words, inside);
  wrong = _mm256_or_si256(_mm256_or_si256(wrong, beyond_8),
                          _mm256_andnot_si256(low_bits, _mm256_xor_si256(words, not_last)));
  const __m256i halves = _mm256_madd_epi16(
      _mm256_maddubs_epi16(_mm256_set1_epi16(static_cast<int16_t>(0x8001)),
                           _mm256_and_si256(words, low_bits)),
      _mm256_set1_epi32(0x40000001));
  return _mm256_or_si256(_mm256_and_si256(halves, repeated(0x0fffffffu)),
                         _mm256_slli_epi64(_mm256_srli_epi64(halves, 32), 28));
}

}  // namespace

bool Pattern::takes_groups() const {
  return cpu::has_vectors() && !steps_.empty() && 2 * single_steps_ <= steps_.size();
}

TFS_VECTORS bool Pattern::take_group(const Bytes* entries) {
  Places at{entries[0].begin, entries[1].begin, entries[2].begin, entries[3].begin};
  const size_t first_row = matched_;
  // At least this many bytes of each row are left.
  size_t room = 0;
  for (const Step& step : steps_) {
    const size_t prefix = step.prefix_size, reach = prefix + 8;
    if (!TFS_LIKELY(room >= reach)) {
      room = std::min(std::min(entries[0].end - at[0], entries[1].end - at[1]),
                      std::min(entries[2].end - at[2], entries[3].end - at[3]));
    }
    if (TFS_LIKELY(room >= reach && (step.kind == kInt || step.kind == kFloat))) {
      const __m256i heads = Words(at, 0).first;
      const Words last(at, prefix - 8);
      __m256i wrong = _mm256_setzero_si256();
      for (size_t end = 16; !TFS_LIKELY(end >= prefix); end += 8) {
        const size_t offset = std::min(end - 8, prefix - 14);
        const __m256i expected = repeated(load<uint64_t>(step.prefix + offset));
        wrong = _mm256_or_si256(wrong, _mm256_xor_si256(Words(at, offset).first, expected));
      }
      if (step.kind == kFloat) {
        wrong = _mm256_or_si256(wrong, _mm256_xor_si256(heads, repeated(step.head)));
        wrong = _mm256_or_si256(wrong, _mm256_xor_si256(last.first, repeated(step.tail)));
        if (!_mm256_testz_si256(wrong, wrong)) return false;
        if (step.out) {
          const __m256i values =
              _mm256_permutevar8x32_epi32(last.second, _mm256_setr_epi32(0, 2, 4, 6, 0, 0, 0, 0));
          _mm_storeu_si128(reinterpret_cast<__m128i*>(static_cast<float*>(step.out) + first_row),
                           _mm256_castsi256_si128(values));
        }
        TFS_UNROLL(4)
        for (const uint8_t*& place : at) place += prefix + sizeof(float);
        room -= reach;
        continue;
      }
      // The number's size ends the prefix. Here it fills each row's word.
      const int64_t byte_7 = 0x0707070707070707, byte_15 = 0x0f0f0f0f0f0f0f0f;
      const __m256i sizes =
          _mm256_shuffle_epi8(last.first, _mm256_setr_epi64x(byte_7, byte_15, byte_7, byte_15));
      wrong = compared(wrong, heads, step.head, step.head_per_byte, sizes);
      wrong = compared(wrong, last.first, step.tail, step.tail_per_byte, sizes);
      const __m256i values = decoded(last.second, sizes, wrong);
      if (TFS_LIKELY(_mm256_testz_si256(wrong, wrong))) {
        if (step.out) {
          _mm256_storeu_si256(reinterpret_cast<__m256i*>(static_cast<int64_t*>(step.out) + first_row),
                              values);
        }
        TFS_UNROLL(4)
        for (const uint8_t*& place : at) place += prefix + place[prefix - 1];
        room -= reach;
        continue;
      }
    }
    // A varint of more than 8 bytes, the end of a row, or no number at all.
    Bytes rest[] = {{at[0], entries[0].end}, {at[1], entries[1].end},
                    {at[2], entries[2].end}, {at[3], entries[3].end}};
    if (!take_singly(step, rest)) return false;
    at = {rest[0].begin, rest[1].begin, rest[2].begin, rest[3].begin};
    room = 0;
  }
  return at[0] == entries[0].end && at[1] == entries[1].end && at[2] == entries[2].end &&
         at[3] == entries[3].end;
}

#else

bool Pattern::takes_groups() const { return false; }

bool Pattern::take_group(const Bytes*) { return false; }

#endif

}  // namespace tfs
