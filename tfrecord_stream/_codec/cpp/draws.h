// SplitMix64, as in _core/draws.py.
#pragma once

#include <cstdint>

namespace tfs {

constexpr uint64_t kGamma = 0x9e3779b97f4a7c15u;

// A draw without its last step, which leaves the top 31 bits as they are.
inline uint64_t draw_top(uint64_t key, uint64_t counter) {
  uint64_t bits = key + counter * kGamma;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  return (bits ^ bits >> 27) * 0x94d049bb133111ebu;
}

inline uint64_t draw(uint64_t key, uint64_t counter) {
  const uint64_t bits = draw_top(key, counter);
  return bits ^ bits >> 31;
}

// The key that `derive` gives with one more part.
inline uint64_t derive(uint64_t key, uint64_t part) { return draw(key ^ part, 1); }

}  // namespace tfs
