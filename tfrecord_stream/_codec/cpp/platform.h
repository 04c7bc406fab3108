// Everything that differs between compilers (GCC, Clang, MSVC) and between systems. The JPEG decoder
// includes it too, and may use all but the last section. All of it is safe on any thread.
#pragma once

#include <setjmp.h>

#include <cstddef>
#include <cstdint>

#if defined(_MSC_VER)
#include <intrin.h>
#include <stdlib.h>
#endif

// Test these with #if. MSVC has its own names for the processors.
#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define TFS_X86_64 1
#else
#define TFS_X86_64 0
#endif
#if defined(__aarch64__) || defined(_M_ARM64)
#define TFS_ARM64 1
#else
#define TFS_ARM64 0
#endif

#if defined(_MSC_VER)
#define TFS_INLINE __forceinline
#define TFS_NOINLINE __declspec(noinline)
#define TFS_FLATTEN
#define TFS_LIKELY(condition) (!!(condition))
#define TFS_UNROLL(times)
#define TFS_ALLOW_DEPRECATED __pragma(warning(push)) __pragma(warning(disable : 4996))
#define TFS_END_ALLOW_DEPRECATED __pragma(warning(pop))
#else
#define TFS_PRAGMA(words) _Pragma(#words)
#define TFS_INLINE inline __attribute__((always_inline))
#define TFS_NOINLINE __attribute__((noinline))
#define TFS_FLATTEN __attribute__((flatten))
#define TFS_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define TFS_UNROLL(times) TFS_PRAGMA(GCC unroll times)
#define TFS_ALLOW_DEPRECATED \
  TFS_PRAGMA(GCC diagnostic push) TFS_PRAGMA(GCC diagnostic ignored "-Wdeprecated-declarations")
#define TFS_END_ALLOW_DEPRECATED TFS_PRAGMA(GCC diagnostic pop)
#endif

// Lets one function use optional instructions, such as "avx2,popcnt". MSVC allows them anywhere.
#if defined(_MSC_VER) && !defined(__clang__)
#define TFS_TARGET(features)
#else
#define TFS_TARGET(features) __attribute__((target(features)))
#endif

// Jumps that leave the signal mask alone, since saving it costs a system call on macOS.
#if defined(_WIN32)
#define TFS_JUMP_BUFFER jmp_buf
#define TFS_SET_JUMP(buffer) setjmp(buffer)
#define TFS_LONG_JUMP(buffer) longjmp(buffer, 1)
#else
#define TFS_JUMP_BUFFER sigjmp_buf
#define TFS_SET_JUMP(buffer) sigsetjmp(buffer, 0)
#define TFS_LONG_JUMP(buffer) siglongjmp(buffer, 1)
#endif

namespace tfs {

// The zeros cannot be counted in 0. On x86, `count_ones` is for functions that target "popcnt".
#if defined(_MSC_VER)

TFS_INLINE int leading_zeros(uint64_t word) {
  unsigned long place;
  _BitScanReverse64(&place, word);
  return 63 - static_cast<int>(place);
}

TFS_INLINE int trailing_zeros(uint64_t word) {
  unsigned long place;
  _BitScanForward64(&place, word);
  return static_cast<int>(place);
}

TFS_INLINE uint64_t swap_bytes(uint64_t word) { return _byteswap_uint64(word); }

#if TFS_X86_64
TFS_INLINE int count_ones(uint32_t word) { return static_cast<int>(__popcnt(word)); }
TFS_INLINE void prefetch_line(const void* at) {
  _mm_prefetch(static_cast<const char*>(at), _MM_HINT_T1);
}
#else
TFS_INLINE int count_ones(uint32_t word) { return static_cast<int>(_CountOneBits(word)); }
TFS_INLINE void prefetch_line(const void* at) { __prefetch(at); }
#endif

#else

TFS_INLINE int leading_zeros(uint64_t word) { return __builtin_clzll(word); }
TFS_INLINE int trailing_zeros(uint64_t word) { return __builtin_ctzll(word); }
TFS_INLINE uint64_t swap_bytes(uint64_t word) { return __builtin_bswap64(word); }
TFS_INLINE int count_ones(uint32_t word) { return __builtin_popcount(word); }
TFS_INLINE void prefetch_line(const void* at) { __builtin_prefetch(at, 0, 2); }

#endif

#if TFS_X86_64

struct X86Features {
  bool sse42, pclmul, popcnt, avx2, bmi2;
  bool avx512_bytes;  // F, BW, VBMI and VBMI2.
};

// This is slow, so keep the answer.
#if defined(_MSC_VER)
TFS_TARGET("xsave") inline X86Features x86_features() {
  int most[4], basic[4], extended[4] = {};
  __cpuid(most, 0);
  __cpuid(basic, 1);
  if (most[0] >= 7) __cpuidex(extended, 7, 0);
  const auto has = [](int word, int bit) { return (word >> bit & 1) != 0; };
  // The system must also save the wide registers when it switches threads.
  const bool has_avx = has(basic[2], 27) && has(basic[2], 28) && (_xgetbv(0) & 6) == 6;
  const bool has_avx512 = has_avx && (_xgetbv(0) & 0xe0) == 0xe0 && has(extended[1], 16);
  return {has(basic[2], 20), has(basic[2], 1), has(basic[2], 23), has_avx && has(extended[1], 5),
          has(extended[1], 8),
          has_avx512 && has(extended[1], 30) && has(extended[2], 1) && has(extended[2], 6)};
}
#else
inline X86Features x86_features() {
  __builtin_cpu_init();
  return {!!__builtin_cpu_supports("sse4.2"), !!__builtin_cpu_supports("pclmul"),
          !!__builtin_cpu_supports("popcnt"), !!__builtin_cpu_supports("avx2"),
          !!__builtin_cpu_supports("bmi2"),
          __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
              __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2")};
}
#endif

#endif

// The system's calls. They are in platform.cpp, because windows.h takes names that others use.

// A descriptor, or on Windows a HANDLE, since each C runtime there has descriptors of its own.
using FileHandle = intptr_t;
constexpr FileHandle kNoFile = -1;

// The path is as os.fsencode gives it. Returns kNoFile on failure. Others can still rename or
// remove the file.
FileHandle open_to_read(const char* path);
void close_file(FileHandle file);  // Accepts kNoFile.

// Whether all `size` bytes were read. Several threads may read one file at once.
bool read_at(FileHandle file, uint8_t* into, int64_t size, int64_t offset);

// The file's size, and when its content and its inode last changed, in nanoseconds. False if that
// is not known.
bool read_status(FileHandle file, int64_t status[3]);

// Whole pages, straight from the system and back to it. Returns null on failure.
void* allocate_pages(size_t size);
void free_pages(void* start, size_t size);

}  // namespace tfs
