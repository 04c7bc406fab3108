// Which optional instructions may be used. Safe to call from any thread.
#pragma once

#include <atomic>

#include "platform.h"

#if TFS_ARM64 && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tfs::cpu {

struct Features {
  bool crc;
  bool carryless_multiply;
  bool vectors;  // AVX2 with POPCNT, or NEON.
  bool bmi2;
  bool wide_vectors = false;  // AVX-512, with its instructions for bytes.
};

inline Features detect() {
#if TFS_X86_64
  const X86Features found = x86_features();
  return {found.sse42, found.pclmul, found.avx2 && found.popcnt, found.bmi2, found.avx512_bytes};
#elif TFS_ARM64 && defined(__linux__)
  const auto found = getauxval(AT_HWCAP);
  return {(found & HWCAP_CRC32) != 0, (found & HWCAP_PMULL) != 0, true, false};
#elif TFS_ARM64 && defined(__APPLE__)
  return {true, true, true, false};
#else
  return {false, false, TFS_ARM64 != 0, false};
#endif
}

inline const Features kFound = detect();

// Tests turn these off to compare each kind of code with the others.
inline std::atomic<bool> allow_vector{true}, allow_wide{true};

inline bool has_crc() { return kFound.crc && allow_vector.load(std::memory_order_relaxed); }

inline bool has_vectors() { return kFound.vectors && allow_vector.load(std::memory_order_relaxed); }

inline bool has_wide_vectors() {
  return kFound.wide_vectors && has_vectors() && allow_wide.load(std::memory_order_relaxed);
}

}  // namespace tfs::cpu
