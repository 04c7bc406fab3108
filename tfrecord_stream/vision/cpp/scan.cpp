#include "scan.h"

#include <algorithm>
#include <limits>

#include "../../_codec/cpp/cpu.h"
#include "bit_reader.h"

namespace tfs::vision {
namespace {

constexpr int kMaxSymbolBits = kMaxCodeBits + 15;
constexpr int kIndexBits = PairTable::kIndexBits;

// The end of the data is checked once per MCU.
static_assert(kMaxBlocks * (kLastCoefficient + 1) * kMaxSymbolBits / 8 + 32 <
              Segments::kPadding);
static_assert(Lanes::kOverread <= Segments::kPadding);
// One refill serves two pairs, or one symbol, and the look-up after them.
static_assert(std::max(2 * PairTable::kMaxBits, kMaxSymbolBits) + kIndexBits <=
              BitReader::kRefillBits);

// Inlining gives the BMI2 entry point its own copy, and keeps the reader in registers.
template <bool kKeep>
TFS_INLINE void take(const Pair& pair, BitReader& reader, size_t& done, int16_t* block) {
  const unsigned bits = pair.bits;
  const size_t advance = pair.advance;
  if constexpr (kKeep) {
    const int value = value_of(reader.peek(bits), pair.mask);
    block[kZigzag[done + pair.first_advance]] = pair.first_value;
    block[kZigzag[done + advance]] = static_cast<int16_t>(value);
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

void ScanDecoder::start(Bytes scan, const Extent& extent) {
  segments_.load(scan);
  extent_ = extent;
  if (extent.restart_interval == 0) extent_.restart_interval = std::numeric_limits<size_t>::max();
  next_restart_ = 0;
#if TFS_X86_64
  uses_lanes_ = Lanes::suit(codes);
#endif
}

template <bool kKeep>
TFS_INLINE bool ScanDecoder::read(Block* blocks) {
  BitReader reader(segment_, position_);
  for (int index = 0; index < codes.blocks; ++index) {
    const Coding& coding = codes.codings[index];
    reader.refill();
    const Symbol dc = codes.dc_tables[coding.dc_table].find(reader.peek(kMaxCodeBits));
    if (dc.bits == 0) return false;
    // Unsigned, because damaged data may overflow it.
    uint32_t& last_dc = last_dc_[coding.component];
    last_dc += static_cast<uint32_t>(value_of(reader.peek(dc.bits), dc.mask));
    reader.drop(dc.bits);
    int16_t* const block = kKeep ? blocks[index] : nullptr;
    if constexpr (kKeep) block[0] = static_cast<int16_t>(last_dc);
    if (!read_ac<kKeep>(codes.ac_tables[coding.ac_table], reader, block)) return false;
  }
  position_ = reader.position(segment_);
  return position_ <= end_;
}

TFS_NOINLINE bool ScanDecoder::read_portably(Block* blocks) {
  return blocks ? read<true>(blocks) : read<false>(blocks);
}

#if TFS_X86_64
TFS_TARGET("bmi2") bool ScanDecoder::read_with_bmi2(Block* blocks) {
  return blocks ? read<true>(blocks) : read<false>(blocks);
}

bool ScanDecoder::read_ahead() {
  const size_t left = end_ - position_;
  if (left < Lanes::kMinLength || position_ < lanes_.covered()) return false;
  const size_t last = std::min(extent_.total, next_restart_);
  const size_t needed = std::min(extent_.needed, last);
  if (next_mcu_ >= needed) return false;
  const size_t length = left / (last - next_mcu_) * (needed - next_mcu_);
  if (length < Lanes::kMinLength) return false;
  lanes_.read(codes, segment_, position_, length, end_);
  return true;
}

TFS_INLINE void ScanDecoder::copy(const Lanes::Mcu& mcu, Block* blocks) {
  if (blocks) {
    int16_t* const out = reinterpret_cast<int16_t*>(blocks);
    const Lanes::Coefficient* const end = mcu.coefficients + mcu.starts[codes.blocks];
    TFS_UNROLL(4)
    for (const auto* each = mcu.coefficients + mcu.starts[0]; each < end; ++each) {
      out[each->place] = each->value;
    }
  }
  for (int index = 0; index < codes.blocks; ++index) {
    uint32_t& last_dc = last_dc_[codes.codings[index].component];
    last_dc += static_cast<uint32_t>(mcu.coefficients[mcu.starts[index]].value);
    if (blocks) blocks[index][0] = static_cast<int16_t>(last_dc);
  }
  position_ = mcu.end;
}
#endif

TFS_INLINE bool ScanDecoder::next(Block* blocks) {
#if TFS_X86_64
  if (uses_lanes_) {
    Lanes::Mcu mcu;
    if (lanes_.find(position_, mcu) || (read_ahead() && lanes_.find(position_, mcu))) {
      copy(mcu, blocks);
      return true;
    }
  }
  if (cpu::kFound.bmi2) return read_with_bmi2(blocks);
#endif
  return read_portably(blocks);
}

bool ScanDecoder::decode(size_t mcu, Block* blocks) noexcept {
  if (mcu >= next_restart_) {
    const size_t segment = mcu / extent_.restart_interval;
    if (segment >= segments_.count()) return false;
    segment_ = segments_.begin(segment);
    position_ = 0;
    end_ = (segments_.end(segment) - segment_) * size_t{8};
    next_mcu_ = segment * extent_.restart_interval;
    next_restart_ = next_mcu_ + extent_.restart_interval;
    last_dc_.fill(0);
    lanes_.clear();
  }
  for (; next_mcu_ <= mcu; ++next_mcu_) {
    if (!next(next_mcu_ == mcu ? blocks : nullptr)) return false;
  }
  return true;
}

}  // namespace tfs::vision
