#include "lanes.h"

#if TFS_X86_64

#include <algorithm>

// GCC 12 takes the undefined vectors inside its own intrinsics for mistakes.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#else
#include <immintrin.h>
#endif

#include "../../_codec/cpp/cpu.h"

#define TFS_AVX512 TFS_TARGET("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt")

namespace tfs::vision {
namespace {

constexpr int kCount = Lanes::kCount;
// Each step gives two coefficients, so a burst gives each lane one vector of them.
constexpr int kBurstSteps = kCount / 2;
constexpr int kBurstBits = kBurstSteps * LaneTables::kMaxStepBits;
constexpr int kWindowWords = (kBurstBits + 7 + 31) / 32;
// A block's position must fit a coefficient's value.
constexpr size_t kMaxLaneBits = UINT16_MAX - kBurstBits;
// What the lanes find should stay in the second-level cache.
constexpr size_t kMaxShare = 4096 * 8;
// A lane reads on into the next one's share, which that one needs to find the true codes.
constexpr size_t kOverlap = 128 * 8;
// It is cheaper to leave the rest of this many shares to ScanDecoder than to wait for them.
constexpr int kStragglers = 3;

// Flags in a coefficient's place, until it is stored. They keep it even if its value is zero.
constexpr int kIsDc = 1 << 15, kIsPosition = 1 << 14;
constexpr int kBlockShift = 6, kValueShift = 16, kValue = -(1 << kValueShift);

using Square = __m512i[kCount];

TFS_AVX512 TFS_INLINE __m512i all(int value) { return _mm512_set1_epi32(value); }

TFS_AVX512 TFS_INLINE __m512i counting() {
  return _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

template <int kLowest, int kWidth>
TFS_AVX512 TFS_INLINE __m512i field(__m512i steps) {
  return _mm512_and_si512(_mm512_srli_epi32(steps, kLowest), all((1 << kWidth) - 1));
}

TFS_AVX512 TFS_INLINE void transpose(Square& rows) {
  Square turned;
  TFS_UNROLL(4)
  for (int row = 0; row < kCount; row += 4) {
    const __m512i a = _mm512_unpacklo_epi32(rows[row], rows[row + 1]);
    const __m512i b = _mm512_unpacklo_epi32(rows[row + 2], rows[row + 3]);
    const __m512i c = _mm512_unpackhi_epi32(rows[row], rows[row + 1]);
    const __m512i d = _mm512_unpackhi_epi32(rows[row + 2], rows[row + 3]);
    turned[row] = _mm512_unpacklo_epi64(a, b);
    turned[row + 1] = _mm512_unpackhi_epi64(a, b);
    turned[row + 2] = _mm512_unpacklo_epi64(c, d);
    turned[row + 3] = _mm512_unpackhi_epi64(c, d);
  }
  constexpr int kEven = 0x88, kOdd = 0xdd;
  TFS_UNROLL(4)
  for (int row = 0; row < 4; ++row) {
    const __m512i a = _mm512_shuffle_i32x4(turned[row], turned[row + 4], kEven);
    const __m512i b = _mm512_shuffle_i32x4(turned[row + 8], turned[row + 12], kEven);
    const __m512i c = _mm512_shuffle_i32x4(turned[row], turned[row + 4], kOdd);
    const __m512i d = _mm512_shuffle_i32x4(turned[row + 8], turned[row + 12], kOdd);
    rows[row] = _mm512_shuffle_i32x4(a, b, kEven);
    rows[row + 4] = _mm512_shuffle_i32x4(c, d, kEven);
    rows[row + 8] = _mm512_shuffle_i32x4(a, b, kOdd);
    rows[row + 12] = _mm512_shuffle_i32x4(c, d, kOdd);
  }
}

// The next bits of every lane, enough for a burst.
struct Window {
  TFS_AVX512 TFS_INLINE Window(const uint8_t* data, __m512i positions) {
    uint32_t offsets[kCount];
    _mm512_storeu_si512(offsets, _mm512_srli_epi32(positions, 3));
    Square rows;
    TFS_UNROLL(16)
    for (int lane = 0; lane < kCount; ++lane) {
      const auto* const bytes = reinterpret_cast<const __m256i*>(data + offsets[lane]);
      rows[lane] = _mm512_castsi256_si512(_mm256_loadu_si256(bytes));
    }
    transpose(rows);
    const __m512i swap = _mm512_set4_epi32(0x0c0d0e0f, 0x08090a0b, 0x04050607, 0x00010203);
    TFS_UNROLL(16)
    for (int word = 0; word < kWindowWords; ++word) {
      words[word] = _mm512_shuffle_epi8(rows[word], swap);
    }
    drop(_mm512_and_si512(positions, all(7)));
  }

  // Only the lowest five bits of a count matter.
  TFS_AVX512 TFS_INLINE void drop(__m512i counts) {
    TFS_UNROLL(16)
    for (int word = 0; word < kWindowWords; ++word) {
      const __m512i next = words[std::min(word + 1, kWindowWords - 1)];
      words[word] = _mm512_shldv_epi32(words[word], next, counts);
    }
  }

  // As `value_of` gives it, for the value that ends `bits` from here.
  TFS_AVX512 TFS_INLINE __m512i value(__m512i bits, __m512i value_bits) const {
    const __m512i mask = _mm512_sub_epi32(_mm512_sllv_epi32(all(1), value_bits), all(1));
    const __m512i raw = _mm512_and_si512(_mm512_rolv_epi32(words[0], bits), mask);
    const __mmask16 negative = _mm512_cmplt_epi32_mask(_mm512_add_epi32(raw, raw), mask);
    return _mm512_mask_sub_epi32(raw, negative, raw, mask);
  }

  __m512i words[kWindowWords];
};

// Where each lane is in its MCU. Nothing here branches.
class Walker {
 public:
  TFS_AVX512 TFS_INLINE Walker(const Codes& codes, const LaneTables& tables)
      : steps_(tables.steps()) {
    int32_t next[kCount] = {}, dc[kCount] = {}, ac[kCount] = {};
    for (int block = 0; block < codes.blocks; ++block) {
      next[block] = (block + 1) % codes.blocks;
      dc[block] = LaneTables::dc_place(codes.codings[block].dc_table);
      ac[block] = LaneTables::ac_place(codes.codings[block].ac_table);
    }
    next_blocks_ = _mm512_loadu_si512(next);
    dc_tables_ = _mm512_loadu_si512(dc);
    ac_tables_ = _mm512_loadu_si512(ac);
    table_ = all(dc[0]);
    block_ = done_ = all(0);
  }

  // Returns the step taken. `first` and `second` get its two coefficients.
  TFS_AVX512 TFS_INLINE __m512i take(Window& window, __m512i& position, __m512i& first,
                                     __m512i& second) {
    const __m512i index = _mm512_shldi_epi32(table_, window.words[0], LaneTables::kIndexBits);
    const __m512i steps = _mm512_i32gather_epi32(index, steps_, sizeof *steps_);
    const __m512i room = _mm512_sub_epi32(all(kLastCoefficient + 1), done_);
    const __m512i first_advance = field<step::kFirstAdvance, 5>(steps);
    const __m512i advance = _mm512_srli_epi32(steps, step::kAdvance);
    const __m512i first_bits = _mm512_srli_epi32(steps, step::kFirstBits);
    // If the first symbol fills the block, the bits of the second belong to the next block.
    // Fields are compared in place, since the next gather waits for this.
    const __mmask16 both = _mm512_cmplt_epu32_mask(
        _mm512_and_si512(steps, all(31 << step::kFirstAdvance)),
        _mm512_slli_epi32(room, step::kFirstAdvance));
    const __mmask16 ends = _mm512_cmpge_epu32_mask(steps, _mm512_slli_epi32(room, step::kAdvance));
    const __mmask16 is_dc = _mm512_testn_epi32_mask(done_, done_);
    const __m512i bits = _mm512_mask_mov_epi32(first_bits, both, steps);

    first = coefficient(first_advance,
                        window.value(first_bits, field<step::kFirstValueBits, 4>(steps)));
    first = _mm512_mask_or_epi32(first, is_dc, first, all(kIsDc));
    const __m512i value =
        _mm512_maskz_mov_epi32(both, window.value(steps, field<step::kSecondValueBits, 4>(steps)));
    second = coefficient(advance, _mm512_mask_mov_epi32(value, is_dc, position));
    second = _mm512_mask_or_epi32(second, is_dc, second, all(kIsPosition));

    window.drop(bits);
    position = _mm512_add_epi32(position, field<step::kBits, 5>(bits));
    const __m512i next_block = _mm512_permutexvar_epi32(block_, next_blocks_);
    const __m512i ac_table = _mm512_add_epi32(_mm512_permutexvar_epi32(block_, ac_tables_),
                                              field<step::kEscapes, 1>(steps));
    const __m512i dc_table = _mm512_permutexvar_epi32(next_block, dc_tables_);
    table_ = _mm512_mask_mov_epi32(ac_table, ends, dc_table);
    block_ = _mm512_mask_mov_epi32(block_, ends, next_block);
    done_ = _mm512_maskz_add_epi32(_mm512_knot(ends), done_, advance);
    return steps;
  }

 private:
  TFS_AVX512 TFS_INLINE __m512i coefficient(__m512i advance, __m512i value) const {
    const __m512i last = _mm512_add_epi32(_mm512_sub_epi32(done_, all(1)), advance);
    // The upper bytes of each index select the first place, which is zero.
    const __m512i place = _mm512_permutexvar_epi8(_mm512_min_epu32(last, all(kLastCoefficient)),
                                                  _mm512_loadu_si512(kZigzag.data()));
    return _mm512_or_si512(_mm512_or_si512(place, _mm512_slli_epi32(block_, kBlockShift)),
                           _mm512_slli_epi32(value, kValueShift));
  }

  const uint32_t* steps_;
  __m512i next_blocks_, dc_tables_, ac_tables_;  // By block.
  __m512i block_, table_;
  __m512i done_;  // How many of the block's coefficients.
};

// Appends each lane's vectors to its coefficients, without those that are zero.
struct Collector {
  TFS_AVX512 TFS_INLINE void add(int index, Lanes::Lane& lane) {
    const __m512i found = waiting[index];
    const __mmask16 kept = _mm512_test_epi32_mask(found, all(kValue | kIsDc | kIsPosition));
    const __m512i packed = _mm512_maskz_compress_epi32(kept, found);
    const __mmask16 dcs = _mm512_test_epi32_mask(packed, all(kIsDc));
    const __m512i starts = _mm512_add_epi32(counting(), all(coefficients[index]));
    _mm512_storeu_si512(&lane.starts[blocks[index]], _mm512_maskz_compress_epi32(dcs, starts));
    blocks[index] += count_ones(dcs);
    _mm512_storeu_si512(&lane.coefficients[coefficients[index]],
                        _mm512_andnot_si512(all(kIsDc | kIsPosition), packed));
    coefficients[index] += count_ones(kept);
  }

  Square waiting = {};
  uint32_t coefficients[kCount] = {}, blocks[kCount] = {};
};

TFS_AVX512 void walk(const Codes& codes, const LaneTables& tables, const uint8_t* data,
                     size_t start, size_t share, size_t end, Lanes::Lane* lanes) {
  const __m512i offsets = _mm512_mullo_epi32(counting(), all(static_cast<int>(share)));
  const __m512i origins = _mm512_add_epi32(offsets, all(static_cast<int>(start % 8)));
  const int left = static_cast<int>(std::min<size_t>(end - start, INT32_MAX));
  const __m512i limits =
      _mm512_min_epi32(_mm512_sub_epi32(all(left - kBurstBits), offsets), all(kMaxLaneBits));
  const __m512i goal = all(static_cast<int>(share + kOverlap));

  Walker walker(codes, tables);
  Collector collector;
  __m512i positions = all(0), trusted = all(0);  // From each lane's origin.
  for (size_t burst = 0; burst < Lanes::kMaxBursts; ++burst) {
    // A lane that is not open walks on, but nothing of that is kept.
    const __mmask16 open = _mm512_cmple_epi32_mask(positions, limits);
    if (count_ones(_mm512_mask_cmplt_epi32_mask(open, positions, goal)) <= kStragglers) break;
    Window window(data + start / 8, _mm512_maskz_add_epi32(open, origins, positions));
    Square found;
    __m512i reached = positions, flags = all(0);
    TFS_UNROLL(8)
    for (int at = 0; at < kCount; at += 2) {
      flags = _mm512_or_si512(flags, walker.take(window, reached, found[at], found[at + 1]));
      // The last burst's results are stored while this one waits for its gathers.
      collector.add(at, lanes[at]);
      collector.add(at + 1, lanes[at + 1]);
    }
    positions = _mm512_mask_mov_epi32(positions, open, reached);
    const __mmask16 failed = _mm512_mask_test_epi32_mask(open, flags, all(1 << step::kFails));
    trusted = _mm512_mask_mov_epi32(trusted, failed, reached);
    TFS_UNROLL(16)
    for (int at = 0; at < kCount; ++at) {
      collector.waiting[at] = _mm512_maskz_mov_epi32(open, found[at]);
    }
    transpose(collector.waiting);
  }

  uint32_t trusted_from[kCount];
  _mm512_storeu_si512(trusted_from, trusted);
  for (int index = 0; index < kCount; ++index) {
    Lanes::Lane& lane = lanes[index];
    collector.add(index, lane);
    lane.origin = start + index * share;
    lane.trusted = lane.origin + trusted_from[index];
    lane.next = 0;
    lane.block_count = collector.blocks[index];
  }
}

}  // namespace

bool Lanes::suit(const Codes& codes) {
  // Where all blocks share their tables, a lane never learns which of them it is in.
  const Coding &first = codes.codings[0], &last = codes.codings[codes.blocks - 1];
  return cpu::has_wide_vectors() && (codes.blocks == 1 || first.ac_table != last.ac_table);
}

void Lanes::read(const Codes& codes, const uint8_t* data, size_t position, size_t length,
                 size_t end) {
  for (int block = 0; block < codes.blocks; ++block) {
    const Coding& coding = codes.codings[block];
    tables_.update_dc(coding.dc_table, codes.dc_tables[coding.dc_table]);
    tables_.update_ac(coding.ac_table, codes.ac_tables[coding.ac_table]);
  }
  const size_t rounds = length / (kCount * kMaxShare) + 1;
  const size_t share = length / rounds / kCount;
  walk(codes, tables_, data, position, share, end, lanes_.data());
  blocks_ = codes.blocks;
  current_ = 0;
  covered_ = position + kCount * share;
}

}  // namespace tfs::vision

#endif
