#include "crc32c.h"

#include <algorithm>
#include <array>

#include "bulk_copy.h"
#include "cpu.h"

#if TFS_X86_64
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace tfs {
namespace {

constexpr uint32_t times_x(uint32_t remainder, int power) {
  for (int bit = 0; bit < power; ++bit) {
    remainder = (remainder >> 1) ^ (remainder & 1 ? 0x82f63b78u : 0);
  }
  return remainder;
}

// kTables[n][b]: the remainder of byte b followed by n zero bytes.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (size_t zeros = 0; zeros < 8; ++zeros) {
    for (uint32_t byte = 0; byte < 256; ++byte) {
      tables[zeros][byte] = times_x(zeros ? tables[zeros - 1][byte] : byte, 8);
    }
  }
  return tables;
}();

uint32_t with_tables(const uint8_t* at, size_t size) {
  uint32_t crc = ~0u;
  for (; size >= 8; at += 8, size -= 8) {
    const uint64_t word = load<uint64_t>(at) ^ crc;
    crc = 0;
    for (int byte = 0; byte < 8; ++byte) crc ^= kTables[7 - byte][(word >> (8 * byte)) & 0xff];
  }
  for (; size; ++at, --size) crc = (crc >> 8) ^ kTables[0][(crc ^ *at) & 0xff];
  return ~crc;
}

// Each processor has `add_word` and `add_byte`, which extend a remainder, and `sum_of_products`,
// which multiplies without carries.
#if TFS_X86_64

#define TFS_CRC TFS_TARGET("sse4.2,pclmul")

TFS_CRC TFS_INLINE uint64_t add_word(uint64_t crc, uint64_t word) {
  return _mm_crc32_u64(crc, word);
}

TFS_CRC TFS_INLINE uint32_t add_byte(uint32_t crc, uint8_t byte) { return _mm_crc32_u8(crc, byte); }

TFS_CRC TFS_INLINE uint64_t sum_of_products(uint64_t a, uint64_t by_a, uint64_t b, uint64_t by_b) {
  const __m128i values = _mm_set_epi64x(b, a), factors = _mm_set_epi64x(by_b, by_a);
  return _mm_cvtsi128_si64(_mm_xor_si128(_mm_clmulepi64_si128(values, factors, 0x00),
                                         _mm_clmulepi64_si128(values, factors, 0x11)));
}

#elif defined(__aarch64__)

// Assembly, because compilers disagree on how to enable the intrinsics for one function. It is
// volatile so that it cannot move ahead of the test for its instruction.
#define TFS_CRC

TFS_INLINE uint64_t add_word(uint64_t crc, uint64_t word) {
  asm volatile(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}

TFS_INLINE uint32_t add_byte(uint32_t crc, uint8_t byte) {
  asm volatile(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(uint32_t{byte}));
  return crc;
}

TFS_INLINE uint64x2_t product(uint64_t value, uint64_t factor) {
  uint64x2_t result;
  asm volatile(".arch_extension aes\npmull %0.1q, %1.1d, %2.1d"
               : "=w"(result)
               : "w"(vcreate_u64(value)), "w"(vcreate_u64(factor)));
  return result;
}

TFS_INLINE uint64_t sum_of_products(uint64_t a, uint64_t by_a, uint64_t b, uint64_t by_b) {
  return vgetq_lane_u64(veorq_u64(product(a, by_a), product(b, by_b)), 0);
}

#endif

#ifdef TFS_CRC

constexpr size_t kMostStreamWords = 512;

// kShifts[n] = x^(64n - 33): multiplying by it and reducing moves a remainder past n words.
constexpr auto kShifts = [] {
  std::array<uint32_t, 2 * kMostStreamWords + 1> shifts{};
  shifts[1] = 1;
  for (size_t words = 2; words < shifts.size(); ++words) {
    shifts[words] = times_x(shifts[words - 1], 64);
  }
  return shifts;
}();

// The instruction takes up to three cycles but can start one each cycle, so three streams run at
// once. This gives the remainder of them all, each `words` long.
TFS_CRC TFS_INLINE uint64_t joined(uint64_t first, uint64_t second, uint64_t third, size_t words) {
  return third ^ add_word(0, sum_of_products(first, kShifts[2 * words], second, kShifts[words]));
}

TFS_CRC uint32_t with_instructions(const uint8_t* at, size_t size, uint64_t crc = 0xffffffffu) {
  while (size >= 144 && cpu::kFound.carryless_multiply) {
    const size_t words = std::min(size / 24, kMostStreamWords), stride = 8 * words;
    uint64_t second = 0, third = 0;
    for (const uint8_t* stop = at + stride; at != stop; at += 8) {
      crc = add_word(crc, load<uint64_t>(at));
      second = add_word(second, load<uint64_t>(at + stride));
      third = add_word(third, load<uint64_t>(at + 2 * stride));
    }
    crc = joined(crc, second, third, words);
    at += 2 * stride;
    size -= 3 * stride;
  }
  for (; size >= 8; at += 8, size -= 8) crc = add_word(crc, load<uint64_t>(at));
  auto narrow = static_cast<uint32_t>(crc);
  for (; size; ++at, --size) narrow = add_byte(narrow, *at);
  return ~narrow;
}

TFS_CRC uint32_t with_instructions(Bytes data, BulkCopy copy) {
  constexpr size_t kStride = 8 * kMostStreamWords, kLine = BulkCopy::kLine;
  uint64_t crc = 0xffffffffu;
  for (; std::min(data.size(), kLine * copy.lines_left()) >= 3 * kStride; data.begin += 3 * kStride) {
    uint64_t second = 0, third = 0;
    for (const uint8_t* line = data.begin; line != data.begin + kStride; line += kLine) {
      TFS_UNROLL(8)
      for (size_t at = 0; at < kLine; at += 8) {
        crc = add_word(crc, load<uint64_t>(line + at));
        second = add_word(second, load<uint64_t>(line + at + kStride));
        third = add_word(third, load<uint64_t>(line + at + 2 * kStride));
      }
      TFS_UNROLL(3)
      for (int stream = 0; stream < 3; ++stream) copy.copy_line();
    }
    crc = joined(crc, second, third, kMostStreamWords);
  }
  copy.finish();
  return with_instructions(data.begin, data.size(), crc);
}

#endif

}  // namespace

uint32_t crc32c(Bytes data) {
#ifdef TFS_CRC
  if (cpu::has_crc()) return with_instructions(data.begin, data.size());
#endif
  return with_tables(data.begin, data.size());
}

uint32_t crc32c_while_copying(Bytes data, uint8_t* to, Bytes from) {
#ifdef TFS_CRC
  if (cpu::has_crc() && cpu::kFound.carryless_multiply) return with_instructions(data, {to, from});
#endif
  bulk_copy(to, from);
  return crc32c(data);
}

}  // namespace tfs
