#include "kernels.h"

#if TFS_X86_64

#include <immintrin.h>

#include <algorithm>
#include <cstring>

#define TFS_AVX2 TFS_TARGET("avx2")

namespace tfs::vision {
namespace {

// Output pixels per step. Register r holds pixel r in its low half and pixel r + 4 in its high
// half, which is the order in which packing leaves them.
constexpr int kStep = 8;
constexpr int kRegisters = kStep / 2;

int32_t two_weights(const int16_t* weights) {
  int32_t both;
  std::memcpy(&both, weights, sizeof both);
  return both;
}

TFS_AVX2 __m256i load(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

TFS_AVX2 __m256i load_halves(const uint8_t* low, const uint8_t* high) {
  return _mm256_inserti128_si256(
      _mm256_castsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(low))),
      _mm_loadu_si128(reinterpret_cast<const __m128i*>(high)), 1);
}

TFS_AVX2 void add_products(__m256i& sum, __m256i values, __m256i weights) {
  sum = _mm256_add_epi32(sum, _mm256_madd_epi16(values, weights));
}

TFS_AVX2 __m256i to_bytes(__m256i (&sums)[4]) {
  for (__m256i& sum : sums) sum = _mm256_srai_epi32(sum, kWeightBits);
  return _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                             _mm256_packs_epi32(sums[2], sums[3]));
}

class Avx2Kernels final : public Kernels {
 public:
  Avx2Kernels(const Filter& columns, int channels);

  TFS_AVX2 void blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
                      uint8_t* blended) const override;
  TFS_AVX2 void resize(const uint8_t* blended, uint8_t* out) const override;

 private:
  std::vector<uint32_t> offsets_;  // Of each output pixel's first input, in bytes.
  std::vector<int32_t> weights_;   // Pairs, as whole registers in the order of their use.
};

Avx2Kernels::Avx2Kernels(const Filter& columns, int channels)
    : Kernels(columns, channels),
      offsets_(channels == kRgb ? columns.size() / kStep * kStep : 0),
      weights_(offsets_.size() * columns.taps * 2) {
  int32_t* next = weights_.data();
  for (size_t first = 0; first < offsets_.size(); first += kStep) {
    for (size_t output = first; output < first + kStep; ++output) {
      offsets_[output] = (columns.inputs[output].begin - columns.source.begin) * kRgb;
    }
    for (int group = 0; group < columns.taps; group += kTapGroup) {
      for (int low = first; low < static_cast<int>(first) + kRegisters; ++low) {
        for (const int tap : {group, group + 2}) {
          next = std::fill_n(next, 4, two_weights(columns.weights_of(low) + tap));
          next = std::fill_n(next, 4, two_weights(columns.weights_of(low + kRegisters) + tap));
        }
      }
    }
  }
}

void Avx2Kernels::blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
                        uint8_t* blended) const {
  const __m256i zero = _mm256_setzero_si256();
  const __m256i half = _mm256_set1_epi32(kHalfWeight);
  for (size_t at = 0; at < bytes; at += sizeof(__m256i)) {
    __m256i sums[4] = {half, half, half, half};
    for (int row = 0; row < count; row += 2) {
      const __m256i both = _mm256_set1_epi32(two_weights(weights + row));
      const __m256i upper = load(rows[row] + at);
      const __m256i lower = load(rows[row + 1] + at);
      const __m256i left = _mm256_unpacklo_epi8(upper, lower);
      const __m256i right = _mm256_unpackhi_epi8(upper, lower);
      add_products(sums[0], _mm256_unpacklo_epi8(left, zero), both);
      add_products(sums[1], _mm256_unpackhi_epi8(left, zero), both);
      add_products(sums[2], _mm256_unpacklo_epi8(right, zero), both);
      add_products(sums[3], _mm256_unpackhi_epi8(right, zero), both);
    }
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(blended + at), to_bytes(sums));
  }
}

void Avx2Kernels::resize(const uint8_t* blended, uint8_t* out) const {
  // Two neighbouring pixels, as 16-bit r r g g b b 0 0.
  const __m256i first_two = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1));
  const __m256i next_two = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1));
  const __m256i drop_fourth = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1));
  const __m256i join_halves = _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7);
  const __m256i half = _mm256_set1_epi32(kHalfWeight);

  const int32_t* weights = weights_.data();
  const uint32_t* offsets = offsets_.data();
  const int outputs = static_cast<int>(offsets_.size());
  const uint8_t* const groups_end = blended + columns_.taps * kRgb;
  for (int first = 0; first < outputs; first += kStep, offsets += kStep) {
    __m256i sums[kRegisters] = {half, half, half, half};
    for (const uint8_t* group = blended; group < groups_end; group += kTapGroup * kRgb) {
      for (int r = 0; r < kRegisters; ++r, weights += 16) {
        const __m256i pixels = load_halves(group + offsets[r], group + offsets[r + kRegisters]);
        add_products(sums[r], _mm256_shuffle_epi8(pixels, first_two), load(weights));
        add_products(sums[r], _mm256_shuffle_epi8(pixels, next_two), load(weights + 8));
      }
    }
    const __m256i rgb =
        _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(to_bytes(sums), drop_fourth), join_halves);
    auto* const to = reinterpret_cast<__m128i*>(out + first * kRgb);
    _mm_storeu_si128(to, _mm256_castsi256_si128(rgb));
    _mm_storel_epi64(to + 1, _mm256_extracti128_si256(rgb, 1));
  }
  if (outputs < columns_.size()) resize_from(outputs, blended, out);
}

}  // namespace

std::unique_ptr<Kernels> vector_kernels(const Filter& columns, int channels) {
  return cpu::kFound.vectors ? std::make_unique<Avx2Kernels>(columns, channels) : nullptr;
}

}  // namespace tfs::vision

#endif
