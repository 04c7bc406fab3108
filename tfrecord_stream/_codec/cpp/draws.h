// SplitMix64, as in _core/draws.py.
#pragma once

#include <cstdint>

namespace tfs {

constexpr uint64_t kGamma = 0x9e3779b97f4a7c15u;

inline uint64_t draw(uint64_t key, uint64_t counter) {
  uint64_t bits = key + counter * kGamma;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  return bits ^ bits >> 31;
}

}  // namespace tfs
