// Look-up tables for the Huffman codes of a JPEG.
//
// Decoding is bound by latency: a look-up cannot start until the one before has given its length.
// So each entry holds the length of the code and its value together, and covers two coefficients
// where they fit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tfs::vision {

constexpr int kLastCoefficient = 63;
constexpr int kMaxCodeBits = 16;

// A code, and the value bits that follow it.
struct Symbol {
  uint8_t bits;     // Of both. 0: no such code.
  uint8_t advance;  // How far it moves along the block. The end of a block moves past any end.
  uint16_t mask;    // Selects the value from those bits.
};

// The signed value at the end of `bits`. JPEG stores a negative one with a leading zero.
inline int value_of(uint64_t bits, unsigned mask) {
  const int value = static_cast<int>(bits & mask);
  const int span = static_cast<int>(mask);
  return value - (span & ((2 * value - span) >> 31));
}

class SymbolTable {
 public:
  static constexpr int kIndexBits = 11;

  // `counts[n]` codes have n bits, for n from 1 to 16; `values` has 256 places for their meanings.
  // Most encoders use the same tables for every image, so it returns false if nothing changed.
  // With `has_runs`, as in a progressive scan, the end of a block has a value: how many more end.
  bool build(const uint8_t* counts, const uint8_t* values, bool has_runs = false);

  // The symbol that starts these 16 bits.
  Symbol find(uint64_t bits) const {
    const Symbol symbol = short_[bits >> (kMaxCodeBits - kIndexBits)];
    return symbol.bits ? symbol : find_long(static_cast<uint32_t>(bits));
  }

  Symbol find_short(unsigned index) const { return short_[index]; }

  // Counts the changes, from 1.
  uint64_t version() const { return version_; }

 private:
  Symbol find_long(uint32_t bits) const;

  std::array<Symbol, 1 << kIndexBits> short_;
  std::array<Symbol, 256> symbols_;
  // By length: the first code that is too large, and what turns a code into its place in symbols_.
  std::array<uint32_t, kMaxCodeBits + 1> limits_;
  std::array<int32_t, kMaxCodeBits + 1> bases_;
  std::array<uint8_t, kMaxCodeBits + 256> definition_;
  bool built_ = false;
  uint64_t version_ = 0;
};

// Two symbols: the first lies wholly within the index, and so does the code of the second. Where
// only one fits it is the second, and the first is a zero that the second overwrites.
struct Pair {
  uint8_t bits;
  uint8_t first_advance;
  uint8_t advance;  // Of both.
  // The pair applies only if the block is still open this far on. Otherwise the bits of its second
  // symbol belong to the next block.
  uint8_t reach;
  int16_t first_value;
  uint16_t mask;
};

class PairTable {
 public:
  static constexpr int kIndexBits = SymbolTable::kIndexBits;
  // Coefficients of 8-bit images have at most 10 bits. Larger ones are left to `singles`.
  static constexpr int kMaxBits = kIndexBits + 10;

  void build(const uint8_t* counts, const uint8_t* values);

  const Pair& operator[](uint64_t index) const { return pairs_[index]; }
  const SymbolTable& singles() const { return singles_; }

 private:
  Pair pair_at(unsigned index) const;

  std::array<Pair, 1 << kIndexBits> pairs_;
  SymbolTable singles_;
};

}  // namespace tfs::vision
