#include "crc32c.h"

#include <algorithm>
#include <array>

#include "cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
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

#if defined(__x86_64__)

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

__attribute__((target("sse4.2,pclmul"))) uint32_t with_instructions(const uint8_t* at,
                                                                    size_t size) {
  uint64_t crc = 0xffffffffu;
  // The instruction takes three cycles but can start one each cycle, so three streams run at once.
  while (size >= 144) {
    const size_t words = std::min(size / 24, kMostStreamWords), stride = 8 * words;
    uint64_t second = 0, third = 0;
    for (const uint8_t* stop = at + stride; at != stop; at += 8) {
      crc = _mm_crc32_u64(crc, load<uint64_t>(at));
      second = _mm_crc32_u64(second, load<uint64_t>(at + stride));
      third = _mm_crc32_u64(third, load<uint64_t>(at + 2 * stride));
    }
    const __m128i remainders = _mm_set_epi64x(second, crc);
    const __m128i shifts = _mm_set_epi64x(kShifts[words], kShifts[2 * words]);
    const __m128i moved = _mm_xor_si128(_mm_clmulepi64_si128(remainders, shifts, 0x00),
                                        _mm_clmulepi64_si128(remainders, shifts, 0x11));
    crc = third ^ _mm_crc32_u64(0, _mm_cvtsi128_si64(moved));
    at += 2 * stride;
    size -= 3 * stride;
  }
  for (; size >= 8; at += 8, size -= 8) crc = _mm_crc32_u64(crc, load<uint64_t>(at));
  for (; size; ++at, --size) crc = _mm_crc32_u8(crc, *at);
  return ~static_cast<uint32_t>(crc);
}

#elif defined(__aarch64__)

// Assembly, because compilers disagree on how to enable the intrinsics for one function.
uint32_t with_instructions(const uint8_t* at, size_t size) {
  uint32_t crc = ~0u;
  for (; size >= 8; at += 8, size -= 8) {
    asm(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(load<uint64_t>(at)));
  }
  for (; size; ++at, --size) {
    asm(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(uint32_t{*at}));
  }
  return ~crc;
}

#endif

}  // namespace

uint32_t crc32c(Bytes data) {
#if defined(__x86_64__) || defined(__aarch64__)
  if (cpu::has_crc()) return with_instructions(data.begin, data.size());
#endif
  return with_tables(data.begin, data.size());
}

}  // namespace tfs
