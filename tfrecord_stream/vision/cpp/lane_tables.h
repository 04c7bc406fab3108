// The Huffman tables as Lanes reads them: one array of 32-bit steps, so that a single gather serves
// lanes that are in different tables.
#pragma once

#include "codes.h"

namespace tfs::vision {

// A step is one or two symbols. These are its fields, each at its lowest bit.
namespace step {
constexpr int kBits = 0;  // Of both symbols and their values.
constexpr int kFirstBits = 5;
constexpr int kFirstValueBits = 10;
constexpr int kSecondValueBits = 14;
constexpr int kFirstAdvance = 18;
constexpr int kEscapes = 23;  // The code is long, and the next step reads the rest of it.
constexpr int kFails = 24;    // There is no such code, or it is too odd for a step.
constexpr int kAdvance = 25;  // Of both.
}  // namespace step

class LaneTables {
 public:
  static constexpr int kIndexBits = PairTable::kIndexBits;
  static constexpr int kMaxStepBits = PairTable::kMaxBits;

  // Where each table lies, in units of 1 << kIndexBits steps. An AC table's long codes follow it.
  static constexpr int dc_place(int table) { return 2 * kMaxTables + table; }
  static constexpr int ac_place(int table) { return 2 * table; }

  // These do nothing if the table has not changed since the last call.
  void update_dc(int table, const SymbolTable& symbols);
  void update_ac(int table, const PairTable& pairs);

  const uint32_t* steps() const { return steps_.data(); }

 private:
  static constexpr int kPlaces = 3 * kMaxTables;

  // Null if the table at `place` was made from these symbols.
  uint32_t* outdated(int place, const SymbolTable& symbols);

  std::array<uint32_t, kPlaces << kIndexBits> steps_;
  std::array<uint64_t, kPlaces> versions_{};
};

}  // namespace tfs::vision
