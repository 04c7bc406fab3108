#include "varints.h"

#include "cpu.h"
#include "prefetch.h"
#include "wire.h"

#if TFS_X86_64
#include <immintrin.h>
#elif TFS_ARM64
#include <arm_neon.h>
#endif

namespace tfs {
namespace {

// Decodes every varint that starts before `stop`.
TFS_INLINE int64_t* decode_scalar(Bytes& packed, const uint8_t* stop, int64_t* out) {
  while (packed.begin < stop) {
    if (packed.size() >= 8) {
      const uint64_t ends = ~load<uint64_t>(packed.begin) & 0x8080808080808080u;
      if (ends) {
        const size_t size = trailing_zeros(ends) / 8 + 1;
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

constexpr size_t kShortList = 32;

// A bit for each byte of a short list that ends a varint.
TFS_INLINE uint32_t ends_in(Bytes packed) {
  uint64_t ends = 0;
  TFS_UNROLL(4)
  for (size_t stop = 8; stop <= kShortList; stop += 8) {
    const size_t end = std::min(stop, packed.size());
    const uint64_t last_bytes = ~load<uint64_t>(packed.begin + end - 8) & 0x8080808080808080u;
    ends |= (last_bytes * 0x0002040810204081u >> 56) << end;
  }
  return static_cast<uint32_t>(ends >> 8);
}

// Knowing the ends, no varint waits for another. It stops before one of more than 8 bytes.
TFS_INLINE int64_t* decode_short(Bytes& packed, uint32_t ends, int64_t* out) {
  size_t done = 0;
  for (; ends; ends &= ends - 1) {
    const size_t end = trailing_zeros(ends) + 1;
    if (!TFS_LIKELY(end - done <= 8)) break;
    decode_one_varint(packed.begin + end, end - done, *out++);
    done = end;
  }
  packed.begin += done;
  return out;
}

// Each processor has `continuation_bits`, which gathers the top bits of 32 bytes, and
// `decode_block`, which writes 8 values from 16 bytes and their entry in `Shuffles`.
#if TFS_X86_64

#define TFS_VECTORS TFS_TARGET("avx2,popcnt")

TFS_VECTORS TFS_INLINE uint32_t continuation_bits(const uint8_t* bytes) {
  return _mm256_movemask_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes)));
}

TFS_VECTORS TFS_INLINE void decode_block(const uint8_t* bytes, const uint8_t* entry, int64_t* out) {
  const __m256i low_bits = _mm256_set1_epi8(0x7f), zero = _mm256_setzero_si256();
  const __m256i join_bytes = _mm256_set1_epi16(static_cast<int16_t>(0x8001));
  const __m256i join_pairs = _mm256_set1_epi32(0x40000001);
  __m256i values =
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
  values = _mm256_shuffle_epi8(_mm256_and_si256(values, low_bits),
                               _mm256_load_si256(reinterpret_cast<const __m256i*>(entry)));
  values = _mm256_madd_epi16(_mm256_maddubs_epi16(join_bytes, values), join_pairs);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_unpacklo_epi32(values, zero));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + 4), _mm256_unpackhi_epi32(values, zero));
}

#elif TFS_ARM64

#define TFS_VECTORS

TFS_INLINE uint32_t continuation_bits(const uint8_t* bytes) {
  // Each byte becomes its own bit, and three rounds of adding neighbours gather eight of those.
  const uint8x16_t places = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201u));
  const uint8x16_t top = vdupq_n_u8(0x80);
  uint8x16_t bits = vpaddq_u8(vandq_u8(vtstq_u8(vld1q_u8(bytes), top), places),
                              vandq_u8(vtstq_u8(vld1q_u8(bytes + 16), top), places));
  bits = vpaddq_u8(bits, bits);
  return vgetq_lane_u32(vreinterpretq_u32_u8(vpaddq_u8(bits, bits)), 0);
}

TFS_INLINE void decode_block(const uint8_t* bytes, const uint8_t* entry, int64_t* out) {
  const uint8x16_t digits = vandq_u8(vld1q_u8(bytes), vdupq_n_u8(0x7f));
  for (int half = 0; half < 2; ++half) {
    const uint16x8_t apart = vreinterpretq_u16_u8(vqtbl1q_u8(digits, vld1q_u8(entry + 16 * half)));
    const uint32x4_t pairs = vreinterpretq_u32_u16(vsliq_n_u16(apart, vshrq_n_u16(apart, 8), 7));
    const uint32x4_t values = vsliq_n_u32(pairs, vshrq_n_u32(pairs, 16), 14);
    vst1q_s64(out + 2 * half, vreinterpretq_s64_u64(vmovl_u32(vget_low_u32(values))));
    vst1q_s64(out + 2 * half + 4, vreinterpretq_s64_u64(vmovl_high_u32(values)));
  }
}

#endif

#ifdef TFS_VECTORS

// The input is taken in blocks of 8 bytes, each of which yields the varints that end in it. No
// block then waits for the one before, as it would if it began where the last varint ended.
//
// The index is the continuation bits of a block and of the 3 bytes before it. The entry moves each
// varint of up to 4 bytes into a 32-bit slot, from 16 bytes whose upper half is the block. The
// slots are ordered so that AVX2's unpacking with zeros gives values 0 to 3, then 4 to 7.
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

// For 8 to kShortList bytes of whole varints, none of more than 4. A loop over them would end in a
// mispredicted branch, so this always takes four blocks, which overlap at the end of the list.
TFS_VECTORS int64_t* decode_short_blocks(Bytes packed, uint32_t ends, int64_t* out) {
  const uint64_t continues = uint64_t{~ends} << 3;
  TFS_UNROLL(4)
  for (size_t block = 0; block < kShortList; block += 8) {
    const size_t start = std::min(block, packed.size() - 8);
    decode_block(packed.begin + start - 8, kShuffles.entries[continues >> start & 0x7ff],
                 out + count_ones(ends & ((1u << start) - 1)));
  }
  return out + count_ones(ends);
}

TFS_VECTORS int64_t* decode_blocks(Bytes& packed, int64_t* out) {
  const uint8_t* at = packed.begin;
  const uint8_t* const end = packed.end;
  Coming next = coming;
  while (end - at >= 24) {
    next.ask();
    prefetch_output(out, 2);
    const uint32_t continues = continuation_bits(at - 8);
    const uint32_t pairs = continues & continues >> 1;
    if ((pairs & pairs >> 2) >> 4) {  // A varint of 5 bytes or more.
      Bytes rest{start_of_varint(at), end};
      if (!(out = decode_scalar(rest, at + 24, out))) return nullptr;
      at = rest.begin;
      continue;
    }
    TFS_UNROLL(3)
    for (int block = 0; block < 3; ++block, at += 8) {
      const uint32_t bits = continues >> (8 * block + 5) & 0x7ff;
      decode_block(at - 8, kShuffles.entries[bits], out);
      out += 8 - count_ones(bits >> 3);
    }
  }
  packed.begin = start_of_varint(at);
  coming = next;
  return out;
}

#endif

#if TFS_X86_64

#define TFS_WIDE TFS_TARGET("avx512f,avx512bw,avx512vbmi,avx512vbmi2,popcnt")

// For `decode_wide`: each byte's own place, and the varint that each 32-bit slot gets. The slots
// are ordered so that unpacking with zeros gives values 0 to 7, then 8 to 15.
struct WideTables {
  alignas(64) uint8_t places[64] = {}, owners[64] = {};

  constexpr WideTables() {
    for (int byte = 0; byte < 64; ++byte) {
      const int slot = byte / 4;
      places[byte] = static_cast<uint8_t>(byte);
      owners[byte] = static_cast<uint8_t>(slot / 4 * 2 + slot % 2 + (slot & 2 ? 8 : 0));
    }
  }
};

constexpr WideTables kWide;

// Where `decode_wide` puts its values: straight into the output.
struct Direct {
  TFS_INLINE int64_t* room() {
    prefetch_output(out, 5);
    return out;
  }
  TFS_INLINE void grow(size_t count) { out += count; }
  TFS_INLINE int64_t* finish() { return out; }

  int64_t* out;
};

// Or into a small buffer, from which whole lines go out with streaming stores. Unlike ordinary
// stores, those do not first load the memory that they overwrite.
class Streamed {
 public:
  // A shorter list has too few whole lines.
  static constexpr size_t kWorthwhileBytes = 512;

  explicit Streamed(int64_t* out)
      : out_(out), done_(reinterpret_cast<uintptr_t>(out) / 8 % kLine), held_(done_) {}

  TFS_INLINE int64_t* room() { return values_ + held_; }

  TFS_WIDE TFS_INLINE void grow(size_t count) {
    // The latest values wait, since loading what was just stored in other pieces would stall.
    send(held_ / kLine * kLine);
    held_ += count;
    if (held_ < kSize) return;
    std::memcpy(values_, values_ + done_, (kLine + kMostAtOnce) * sizeof *values_);
    held_ -= done_, done_ = 0;
  }

  TFS_WIDE TFS_INLINE int64_t* finish() {
    send(held_ / kLine * kLine);
    copy(held_);
    return out_;
  }

 private:
  static constexpr size_t kLine = 8, kMostAtOnce = 64, kSize = 1024;  // In values.

  TFS_WIDE TFS_INLINE void send(size_t end) {
    if (done_ % kLine && done_ < end) copy(kLine);
    for (; done_ < end; done_ += kLine, out_ += kLine) {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(out_), _mm512_load_si512(values_ + done_));
    }
  }

  TFS_INLINE void copy(size_t end) {
    while (done_ < end) *out_++ = values_[done_++];
  }

  // Each value has the same place in its line as in the output.
  alignas(64) int64_t values_[kSize + kLine + kMostAtOnce];
  int64_t* out_;  // Where `values_[done_]` goes.
  size_t done_, held_;
};

// Takes all the varints that end within 64 bytes at a time. It stops before one of 5 bytes or more.
template <typename Output>
TFS_WIDE int64_t* decode_wide(Bytes& packed, int64_t* start) {
  constexpr uint64_t kAll = ~uint64_t{0};  // GCC 12 warns of the forms without a mask.
  const __m512i places = _mm512_load_si512(kWide.places), low_bits = _mm512_set1_epi8(0x7f);
  const __m512i top_bits = _mm512_set1_epi8(-0x80), zero = _mm512_setzero_si512();
  const __m512i join_bytes = _mm512_set1_epi16(static_cast<int16_t>(0x8001));
  const __m512i join_pairs = _mm512_set1_epi32(0x40000001);
  const uint8_t* at = packed.begin;
  Output output{start};
  Coming next = coming;
  for (const uint8_t* const end = packed.end; at != end;) {
    next.ask();
    int64_t* out = output.room();
    const bool is_full = TFS_LIKELY(end - at >= 64);
    const uint64_t inside = is_full ? kAll : (uint64_t{1} << (end - at)) - 1;
    const __m512i bytes = is_full ? _mm512_loadu_si512(at) : _mm512_maskz_loadu_epi8(inside, at);
    const uint64_t continues = _mm512_movepi8_mask(bytes), pairs = continues & continues >> 1;
    const uint64_t ends = ~continues & inside;
    if (!ends || (pairs & pairs >> 2)) break;
    const __m512i starts = _mm512_maskz_compress_epi8(ends << 1 | 1, places);
    __m512i owners = _mm512_load_si512(kWide.owners);
    const size_t count = _mm_popcnt_u64(ends);
    for (int64_t* const stop = out + count; out < stop; out += 16) {
      const __m512i wanted = _mm512_add_epi8(_mm512_maskz_permutexvar_epi8(kAll, owners, starts),
                                             _mm512_set1_epi32(0x03020100));
      __m512i values = _mm512_maskz_permutexvar_epi8(kAll, wanted, bytes);
      // A slot keeps its bytes up to the first that does not continue.
      const __m512i last = _mm512_and_si512(_mm512_xor_si512(values, top_bits), top_bits);
      const __m512i own = _mm512_xor_si512(last, _mm512_sub_epi32(last, _mm512_set1_epi32(1)));
      values = _mm512_and_si512(_mm512_and_si512(values, own), low_bits);
      values = _mm512_madd_epi16(_mm512_maddubs_epi16(join_bytes, values), join_pairs);
      _mm512_storeu_si512(out, _mm512_maskz_unpacklo_epi32(0xffff, values, zero));
      _mm512_storeu_si512(out + 8, _mm512_maskz_unpackhi_epi32(0xffff, values, zero));
      owners = _mm512_add_epi8(owners, _mm512_set1_epi8(16));
    }
    output.grow(count);
    at += 64 - leading_zeros(ends);
  }
  packed.begin = at;
  coming = next;
  return output.finish();
}

#endif

}  // namespace

int64_t* decode_varints(Bytes packed, int64_t* out, [[maybe_unused]] bool outgrows_cache) {
  if (packed.size() <= kShortList) {
    const uint32_t ends = ends_in(packed);
#ifdef TFS_VECTORS
    if (packed.size() >= 8 && ends >> (packed.size() - 1) && cpu::has_vectors()) {
      const uint32_t continues = ~ends << (kShortList - packed.size());
      const uint32_t pairs = continues & continues >> 1;
      if (!(pairs & pairs >> 2)) return decode_short_blocks(packed, ends, out);
    }
#endif
    out = decode_short(packed, ends, out);
    return decode_scalar(packed, packed.end, out);
  }
#if TFS_X86_64
  if (cpu::has_wide_vectors()) {
    const bool streams = outgrows_cache && packed.size() >= Streamed::kWorthwhileBytes;
    out = streams ? decode_wide<Streamed>(packed, out) : decode_wide<Direct>(packed, out);
  }
#endif
#ifdef TFS_VECTORS
  if (packed.size() >= 24 && cpu::has_vectors()) {
    if (!(out = decode_blocks(packed, out))) return nullptr;
  }
#endif
  return decode_scalar(packed, packed.end, out);
}

}  // namespace tfs
