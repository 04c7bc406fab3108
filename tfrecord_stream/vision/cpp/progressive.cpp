#include "progressive.h"

#include <algorithm>

namespace tfs::vision {
namespace {

// The end of the data is checked once per block.
static_assert((kLastCoefficient + 1) * (kMaxCodeBits + 16) / 8 + 32 < Segments::kPadding);

// x86's instruction for this is optional.
TFS_INLINE int ones_in(uint64_t word) {
  word -= word >> 1 & 0x5555555555555555u;
  word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
  return static_cast<int>(((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56);
}

TFS_INLINE uint64_t without_lowest(uint64_t word, int count) {
  // Most counts are small, and a branch on them would be a guess.
  for (int step = 0; step < 3; ++step) word &= word - (count > step);
  for (; count > 3; --count) word &= word - 1;
  return word;
}

// Appends up to 63 bits, which may be none. The reader must have 24 at hand.
TFS_INLINE void append(uint64_t& word, BitReader& reader, int count) {
  constexpr int kAtHand = 24;
  for (; count > kAtHand; count -= kAtHand) {
    word = word << kAtHand | reader.peek(kAtHand);
    reader.drop(kAtHand);
    reader.refill();
  }
  word = word << count | reader.peek(count + 1) >> 1;
  reader.drop(count);
}

// How many blocks a symbol ends, this one included.
TFS_INLINE unsigned run_of(Symbol symbol, uint64_t bits) {
  return symbol.mask + 1u + static_cast<unsigned>(bits & symbol.mask);
}

}  // namespace

void ProgressiveDecoder::start_image() {
  for (auto& words : known_) words.clear();
}

size_t ProgressiveDecoder::start(Bytes data, const Scan& scan) {
  scan_ = scan;
  band_ = ~uint64_t{0} << scan.first & ~uint64_t{0} >> (kLastCoefficient - scan.last);
  known_[scan.component].resize(scan.blocks);
  next_known_ = known_[scan.component].data();
  segment_ = left_in_segment_ = 0;
  return segments_.load(data);
}

bool ProgressiveDecoder::next_segment() {
  if (segment_ == segments_.count()) return false;
  data_ = segments_.begin(segment_);
  position_ = 0;
  empty_blocks_ = 0;
  end_ = (segments_.end(segment_++) - data_) * size_t{8};
  left_in_segment_ = scan_.restart_interval ? scan_.restart_interval : scan_.blocks;
  return true;
}

TFS_INLINE bool ProgressiveDecoder::read_first(BitReader& reader, uint64_t& known, int16_t* block) {
  const int last = scan_.last, scale = 1 << scan_.shift;
  for (int place = scan_.first - 1; place < last; reader.refill()) {
    const Symbol symbol = table.find(reader.peek(kMaxCodeBits));
    if (symbol.bits == 0) return false;
    const uint64_t bits = reader.peek(symbol.bits);
    reader.drop(symbol.bits);
    if (symbol.advance > kLastCoefficient) {
      empty_blocks_ = run_of(symbol, bits) - 1;
      break;
    }
    place += symbol.advance;
    if (symbol.mask == 0) continue;
    const auto value = static_cast<int16_t>(value_of(bits, symbol.mask) * scale);
    if (place > last || value == 0) return false;
    known |= uint64_t{1} << place;
    block[kZigzag[place]] = value;
  }
  return true;
}

// The data alternates between a new coefficient, with the number of zeros before it, and one more
// bit for each of the known ones that lie among those zeros.
TFS_INLINE bool ProgressiveDecoder::refine(BitReader& reader, uint64_t& known, int16_t* block) {
  const int unit = 1 << scan_.shift, last = scan_.last;
  int16_t ignored[kLastCoefficient + 1];
  int16_t* const out = block ? block : ignored;
  uint64_t old = known & band_, zeros = ~known & band_, corrections = 0;
  const int count = ones_in(old);
  int left = count;
  for (int place = scan_.first; !empty_blocks_ && place <= last; reader.refill()) {
    const Symbol symbol = table.find(reader.peek(kMaxCodeBits));
    if (symbol.bits == 0) return false;
    const uint64_t bits = reader.peek(symbol.bits);
    reader.drop(symbol.bits);
    if (symbol.advance > kLastCoefficient) {
      empty_blocks_ = run_of(symbol, bits);
      break;
    }
    zeros = without_lowest(zeros, symbol.advance - 1);
    if (symbol.mask > 1 || (zeros == 0 && symbol.mask)) return false;
    if (zeros == 0) break;
    const int target = trailing_zeros(zeros), passed = target - place - (symbol.advance - 1);
    append(corrections, reader, passed);
    left -= passed;
    // A run of 16 zeros has no value, and so writes a zero.
    out[kZigzag[target]] = static_cast<int16_t>(value_of(bits, symbol.mask) * unit);
    known |= uint64_t{symbol.mask} << target;
    zeros &= zeros - 1;
    place = target + 1;
  }
  empty_blocks_ -= empty_blocks_ > 0;
  append(corrections, reader, left);
  for (int index = block ? count : 0; index-- > 0; old &= old - 1) {
    int16_t& value = block[kZigzag[trailing_zeros(old)]];
    const int gain = static_cast<int>(corrections >> index & 1) * unit & ~value, sign = value >> 15;
    value = static_cast<int16_t>(value + ((gain ^ sign) - sign));
  }
  return true;
}

bool ProgressiveDecoder::decode(int16_t* block) noexcept {
  if (left_in_segment_ == 0 && !next_segment()) return false;
  --left_in_segment_;
  uint64_t& stored = *next_known_++;
  uint64_t known = stored;
  if (empty_blocks_ && !(scan_.refines && (known & band_))) {
    --empty_blocks_;
    return true;
  }
  BitReader reader(data_, position_);
  reader.refill();
  int16_t ignored[kLastCoefficient + 1];
  const bool is_good = scan_.refines ? refine(reader, known, block)
                                     : read_first(reader, known, block ? block : ignored);
  stored = known;
  position_ = reader.position(data_);
  return is_good && position_ <= end_;
}

}  // namespace tfs::vision
