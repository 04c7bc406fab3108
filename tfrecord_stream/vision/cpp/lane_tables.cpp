#include "lane_tables.h"

#include <algorithm>

#include "../../_codec/cpp/platform.h"

namespace tfs::vision {
namespace {

constexpr unsigned kSteps = 1 << LaneTables::kIndexBits;
// Codes are assigned in order of length, so the long ones start with ones. An escape drops these.
constexpr int kEscapeBits = kMaxCodeBits - LaneTables::kIndexBits;
constexpr unsigned kEscapeOnes = (1 << kEscapeBits) - 1;

constexpr uint32_t single(uint32_t bits, uint32_t value_bits, uint32_t advance) {
  // The end of a block does not fit the first advance, and has no value to put there.
  const uint32_t first_advance = advance > kLastCoefficient ? 0 : advance;
  return bits << step::kBits | bits << step::kFirstBits | value_bits << step::kFirstValueBits |
         first_advance << step::kFirstAdvance | advance << step::kAdvance;
}

constexpr uint32_t kEscape = single(kEscapeBits, 0, 0) | 1 << step::kEscapes;
// It moves on, because a lane that has not yet found the true codes may still find them.
constexpr uint32_t kFailure = single(1, 0, 1) | 1 << step::kFails;

uint32_t value_bits(unsigned mask) { return trailing_zeros(mask + 1); }

uint32_t single_or_failure(int bits, unsigned mask, int advance) {
  const bool fits = bits > 0 && bits <= LaneTables::kMaxStepBits;
  return fits ? single(bits, value_bits(mask), advance) : kFailure;
}

uint32_t step_of(Symbol first, const Pair& pair) {
  const uint32_t alone = single_or_failure(first.bits, first.mask, first.advance);
  if (pair.bits <= first.bits) return alone;
  return alone + ((pair.bits - first.bits) << step::kBits |
                  value_bits(pair.mask) << step::kSecondValueBits |
                  static_cast<uint32_t>(pair.advance - first.advance) << step::kAdvance);
}

}  // namespace

uint32_t* LaneTables::outdated(int place, const SymbolTable& symbols) {
  if (versions_[place] == symbols.version()) return nullptr;
  versions_[place] = symbols.version();
  return &steps_[place * kSteps];
}

void LaneTables::update_dc(int table, const SymbolTable& symbols) {
  uint32_t* const steps = outdated(dc_place(table), symbols);
  if (!steps) return;
  for (unsigned index = 0; index < kSteps; ++index) {
    const Symbol symbol = symbols.find_short(index);
    steps[index] = single_or_failure(symbol.bits, symbol.mask, 1);
  }
}

void LaneTables::update_ac(int table, const PairTable& pairs) {
  const SymbolTable& symbols = pairs.singles();
  uint32_t* const steps = outdated(ac_place(table), symbols);
  if (!steps) return;
  for (unsigned index = 0; index < kSteps; ++index) {
    const Symbol first = symbols.find_short(index);
    const bool escapes = first.bits == 0 && index >> (kIndexBits - kEscapeBits) == kEscapeOnes;
    steps[index] = escapes ? kEscape : step_of(first, pairs[index]);
    if (!escapes) continue;
    const unsigned code = index << kEscapeBits;
    for (unsigned bits = code; bits <= (code | kEscapeOnes); ++bits) {
      const Symbol symbol = symbols.find(bits);
      steps[kSteps + bits % kSteps] =
          single_or_failure(symbol.bits - kEscapeBits, symbol.mask, symbol.advance);
    }
  }
}

}  // namespace tfs::vision
