// Which optional instructions may be used. Safe to call from any thread.
#pragma once

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tfs::cpu {

// Tests turn this off to compare the scalar code with the vector code.
inline std::atomic<bool> allow_vector{true};

inline bool has_crc() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("pclmul");
#elif defined(__aarch64__) && defined(__linux__)
  static const bool found = getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__aarch64__) && defined(__APPLE__)
  const bool found = true;
#else
  const bool found = false;
#endif
  return found && allow_vector.load(std::memory_order_relaxed);
}

inline bool has_avx2() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt");
#else
  const bool found = false;
#endif
  return found && allow_vector.load(std::memory_order_relaxed);
}

}  // namespace tfs::cpu
