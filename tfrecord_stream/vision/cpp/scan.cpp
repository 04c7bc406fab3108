#include "scan.h"

#include <algorithm>
#include <limits>

#include "../../_codec/cpp/cpu.h"

namespace tfs::vision {
namespace {

constexpr int kMaxSymbolBits = kMaxCodeBits + 15;
constexpr int kIndexBits = PairTable::kIndexBits;

// The end of the data is checked once per MCU.
static_assert(ScanDecoder::kMaxBlocks * (kLastCoefficient + 1) * kMaxSymbolBits / 8 + 32 <
              Segments::kPadding);
// One refill serves two pairs, or one symbol, and the look-up after them.
static_assert(std::max(2 * PairTable::kMaxBits, kMaxSymbolBits) + kIndexBits <=
              BitReader::kRefillBits);

// From the zigzag order of the file to the block's. A step past the end lands on the last
// coefficient, as in libjpeg; the end of a block writes its zero there.
constexpr auto kPlaces = [] {
  std::array<uint8_t, 2 * (kLastCoefficient + 1)> places{};
  size_t next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int step = 0; step <= diagonal; ++step) {
      const int row = diagonal % 2 ? step : diagonal - step;
      const int column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = static_cast<uint8_t>(row * 8 + column);
    }
  }
  while (next < places.size()) places[next++] = kLastCoefficient;
  return places;
}();

// Inlining gives the BMI2 entry point its own copy, and keeps the reader in registers.
template <bool kKeep>
TFS_INLINE void take(const Pair& pair, BitReader& reader, size_t& done, int16_t* block) {
  const unsigned bits = pair.bits;
  const size_t advance = pair.advance;
  if constexpr (kKeep) {
    const int value = value_of(reader.peek(bits), pair.mask);
    block[kPlaces[done + pair.first_advance]] = pair.first_value;
    block[kPlaces[done + advance]] = static_cast<int16_t>(value);
  }
  reader.drop(bits);
  done += advance;
}

template <bool kKeep>
TFS_INLINE bool read_ac(const PairTable& table, BitReader& reader, int16_t* block) {
  size_t done = 0;
  do {
    // The look-up comes first, so that it does not wait for the refill.
    const Pair* pair = &table[reader.peek(kIndexBits)];
    reader.refill();
    if (TFS_LIKELY(done + pair->reach < kLastCoefficient)) {
      take<kKeep>(*pair, reader, done, block);
      if (done >= kLastCoefficient) break;
      pair = &table[reader.peek(kIndexBits)];
      if (TFS_LIKELY(done + pair->reach < kLastCoefficient)) {
        take<kKeep>(*pair, reader, done, block);
        continue;
      }
      reader.refill();
    }
    const Symbol symbol = table.singles().find(reader.peek(kMaxCodeBits));
    if (symbol.bits == 0) return false;
    take<kKeep>({symbol.bits, symbol.advance, symbol.advance, 0, 0, symbol.mask}, reader, done,
                block);
  } while (done < kLastCoefficient);
  return true;
}

}  // namespace

void ScanDecoder::start(Bytes scan, const Coding* codings, int blocks, size_t restart_interval) {
  segments_.load(scan);
  std::copy_n(codings, blocks, codings_.begin());
  blocks_ = blocks;
  interval_ = restart_interval ? restart_interval : std::numeric_limits<size_t>::max();
  next_restart_ = 0;
}

template <bool kKeep>
TFS_INLINE bool ScanDecoder::read_mcu(BitReader& reader, Block* const* blocks) {
  for (int index = 0; index < blocks_; ++index) {
    const Coding& coding = codings_[index];
    reader.refill();
    const Symbol dc = dc_tables[coding.dc_table].find(reader.peek(kMaxCodeBits));
    if (dc.bits == 0) return false;
    // Unsigned, because damaged data may overflow it.
    uint32_t& last_dc = last_dc_[coding.component];
    last_dc += static_cast<uint32_t>(value_of(reader.peek(dc.bits), dc.mask));
    reader.drop(dc.bits);
    int16_t* const block = kKeep ? *blocks[index] : nullptr;
    if constexpr (kKeep) block[0] = static_cast<int16_t>(last_dc);
    if (!read_ac<kKeep>(ac_tables[coding.ac_table], reader, block)) return false;
  }
  return !reader.passed(segment_end_);
}

TFS_INLINE bool ScanDecoder::seek_and_read(size_t mcu, Block* const* blocks) {
  if (mcu >= next_restart_) {
    const size_t segment = mcu / interval_;
    if (segment >= segments_.count()) return false;
    reader_ = BitReader(segments_.begin(segment));
    segment_end_ = segments_.end(segment);
    next_mcu_ = segment * interval_;
    next_restart_ = next_mcu_ + interval_;
    last_dc_.fill(0);
  }
  BitReader reader = reader_;
  for (; next_mcu_ < mcu; ++next_mcu_) {
    if (!read_mcu<false>(reader, nullptr)) return false;
  }
  if (!read_mcu<true>(reader, blocks)) return false;
  ++next_mcu_;
  reader_ = reader;
  return true;
}

#if TFS_X86_64
TFS_TARGET("bmi2") bool ScanDecoder::decode_with_bmi2(size_t mcu, Block* const* blocks) {
  return seek_and_read(mcu, blocks);
}
#endif

bool ScanDecoder::decode(size_t mcu, Block* const* blocks) noexcept {
#if TFS_X86_64
  if (cpu::kFound.bmi2) return decode_with_bmi2(mcu, blocks);
#endif
  return seek_and_read(mcu, blocks);
}

}  // namespace tfs::vision
