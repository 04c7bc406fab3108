#include "kernels.h"

#if TFS_ARM64

#include <arm_neon.h>

#include <cstring>

namespace tfs::vision {
namespace {

// Output pixels per step. Each has a register of its own, as r g b 0.
constexpr int kStep = 4;
// In a table of byte places, this gives a zero.
constexpr uint8_t kZero = 0xff;

// Two neighbouring pixels, as 16-bit r g b 0 r g b 0.
constexpr uint8_t kFirstTwo[] = {0, kZero, 1, kZero, 2, kZero, kZero, kZero,
                                 3, kZero, 4, kZero, 5, kZero, kZero, kZero};
constexpr uint8_t kNextTwo[] = {6, kZero, 7,  kZero, 8,  kZero, kZero, kZero,
                                9, kZero, 10, kZero, 11, kZero, kZero, kZero};
constexpr uint8_t kDropFourth[] = {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, kZero, kZero, kZero, kZero};

TFS_INLINE uint8x8_t to_bytes(int32x4_t first, int32x4_t second) {
  return vqmovn_u16(
      vcombine_u16(vqshrun_n_s32(first, kWeightBits), vqshrun_n_s32(second, kWeightBits)));
}

TFS_INLINE uint8x16_t to_bytes(const int32x4_t (&sums)[4]) {
  return vcombine_u8(to_bytes(sums[0], sums[1]), to_bytes(sums[2], sums[3]));
}

class NeonKernels final : public Kernels {
 public:
  NeonKernels(const Filter& columns, int channels);

  void blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
             uint8_t* blended) const override;
  void resize(const uint8_t* blended, uint8_t* out) const override;

 private:
  std::vector<uint32_t> offsets_;  // Of each output pixel's first input, in bytes.
};

NeonKernels::NeonKernels(const Filter& columns, int channels)
    : Kernels(columns, channels),
      offsets_(channels == kRgb ? columns.size() / kStep * kStep : 0) {
  for (size_t output = 0; output < offsets_.size(); ++output) {
    offsets_[output] = (columns.inputs[output].begin - columns.source.begin) * kRgb;
  }
}

void NeonKernels::blend(const uint8_t* const* rows, const int16_t* weights, int count, size_t bytes,
                        uint8_t* blended) const {
  const int32x4_t half = vdupq_n_s32(kHalfWeight);
  for (size_t at = 0; at < bytes; at += sizeof(uint8x16_t)) {
    int32x4_t sums[4] = {half, half, half, half};
    for (int row = 0; row < count; ++row) {
      const uint8x16_t values = vld1q_u8(rows[row] + at);
      const int16x8_t left = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(values)));
      const int16x8_t right = vreinterpretq_s16_u16(vmovl_high_u8(values));
      const int16x8_t weight = vld1q_dup_s16(weights + row);
      sums[0] = vmlal_s16(sums[0], vget_low_s16(left), vget_low_s16(weight));
      sums[1] = vmlal_high_s16(sums[1], left, weight);
      sums[2] = vmlal_s16(sums[2], vget_low_s16(right), vget_low_s16(weight));
      sums[3] = vmlal_high_s16(sums[3], right, weight);
    }
    vst1q_u8(blended + at, to_bytes(sums));
  }
}

void NeonKernels::resize(const uint8_t* blended, uint8_t* out) const {
  static_assert(kTapGroup == 4);
  const uint8x16_t first_two = vld1q_u8(kFirstTwo), next_two = vld1q_u8(kNextTwo);
  const uint8x16_t drop_fourth = vld1q_u8(kDropFourth);
  const int32x4_t half = vdupq_n_s32(kHalfWeight);

  const int16_t* weights = columns_.weights.data();
  const uint32_t* offsets = offsets_.data();
  const int outputs = static_cast<int>(offsets_.size());
  const size_t taps = columns_.taps;
  for (int first = 0; first < outputs; first += kStep, offsets += kStep, weights += kStep * taps) {
    int32x4_t sums[kStep] = {half, half, half, half};
    for (size_t tap = 0; tap < taps; tap += kTapGroup) {
      TFS_UNROLL(4)
      for (int r = 0; r < kStep; ++r) {
        const uint8x16_t pixels = vld1q_u8(blended + offsets[r] + tap * kRgb);
        const int16x8_t left = vreinterpretq_s16_u8(vqtbl1q_u8(pixels, first_two));
        const int16x8_t right = vreinterpretq_s16_u8(vqtbl1q_u8(pixels, next_two));
        const int16x4_t group = vld1_s16(weights + r * taps + tap);
        sums[r] = vmlal_lane_s16(sums[r], vget_low_s16(left), group, 0);
        sums[r] = vmlal_high_lane_s16(sums[r], left, group, 1);
        sums[r] = vmlal_lane_s16(sums[r], vget_low_s16(right), group, 2);
        sums[r] = vmlal_high_lane_s16(sums[r], right, group, 3);
      }
    }
    const uint8x16_t rgb = vqtbl1q_u8(to_bytes(sums), drop_fourth);
    const uint32_t last_four = vgetq_lane_u32(vreinterpretq_u32_u8(rgb), 2);
    vst1_u8(out + first * kRgb, vget_low_u8(rgb));
    std::memcpy(out + first * kRgb + 8, &last_four, sizeof last_four);
  }
  if (outputs < columns_.size()) resize_from(outputs, blended, out);
}

}  // namespace

std::unique_ptr<Kernels> vector_kernels(const Filter& columns, int channels) {
  return std::make_unique<NeonKernels>(columns, channels);
}

}  // namespace tfs::vision

#endif
