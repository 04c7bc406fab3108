#include "huffman.h"

#include <algorithm>

#include "../../_codec/cpp/platform.h"
#include "image.h"

namespace tfs::vision {
namespace {

constexpr uint8_t kEndOfBlock = kLastCoefficient + 1;
constexpr Pair kNeverApplies{0, 0, 0, kEndOfBlock, 0, 0};

Symbol symbol_of(int code_bits, uint8_t meaning, bool has_runs) {
  const int zeros = meaning >> 4;
  const bool ends = (meaning & 15) == 0 && zeros != 15;
  const int value_bits = ends && has_runs ? zeros : meaning & 15;
  return {static_cast<uint8_t>(code_bits + value_bits),
          static_cast<uint8_t>(ends ? kEndOfBlock : zeros + 1),
          static_cast<uint16_t>((1 << value_bits) - 1)};
}

}  // namespace

bool SymbolTable::build(const uint8_t* counts, const uint8_t* values, bool has_runs) {
  decltype(definition_) definition;
  std::copy_n(values, symbols_.size(), std::copy_n(counts + 1, kMaxCodeBits, definition.begin()));
  if (built_ && definition == definition_) return false;
  built_ = false;
  short_.fill(Symbol{});
  uint32_t code = 0;
  uint32_t place = 0;
  for (int length = 1; length <= kMaxCodeBits; ++length, code <<= 1) {
    bases_[length] = static_cast<int32_t>(place) - static_cast<int32_t>(code);
    limits_[length] = code + counts[length];
    if (limits_[length] > (1u << length) || place + counts[length] > symbols_.size()) {
      throw BrokenImage("a Huffman table has too many codes");
    }
    for (; code < limits_[length]; ++code, ++place) {
      symbols_[place] = symbol_of(length, values[place], has_runs);
      if (const int spare = kIndexBits - length; spare >= 0) {
        std::fill_n(&short_[code << spare], 1 << spare, symbols_[place]);
      }
    }
  }
  definition_ = definition;
  built_ = true;
  ++version_;
  return true;
}

Symbol SymbolTable::find_long(uint32_t bits) const {
  for (int length = kIndexBits + 1; length <= kMaxCodeBits; ++length) {
    const uint32_t code = bits >> (kMaxCodeBits - length);
    if (code < limits_[length]) return symbols_[bases_[length] + static_cast<int32_t>(code)];
  }
  return {};
}

void PairTable::build(const uint8_t* counts, const uint8_t* values) {
  if (!singles_.build(counts, values)) return;
  for (unsigned index = 0; index < pairs_.size(); ++index) pairs_[index] = pair_at(index);
}

Pair PairTable::pair_at(unsigned index) const {
  const Symbol first = singles_.find_short(index);
  if (first.bits == 0 || first.bits > kMaxBits) return kNeverApplies;
  const Pair alone{first.bits, first.advance, first.advance, 0, 0, first.mask};
  const int spare = kIndexBits - first.bits;
  if (spare <= 0 || first.advance == kEndOfBlock) return alone;

  const Symbol second = singles_.find_short((index << first.bits) & (pairs_.size() - 1));
  const int value_bits = trailing_zeros(second.mask + 1u);
  const int bits = first.bits + second.bits;
  if (second.bits == 0 || second.bits - value_bits > spare || bits > kMaxBits) return alone;
  return {static_cast<uint8_t>(bits),
          first.advance,
          static_cast<uint8_t>(first.advance + second.advance),
          first.advance,
          static_cast<int16_t>(value_of(index >> spare, first.mask)),
          second.mask};
}

}  // namespace tfs::vision
