#include "skimmer.h"

#include <algorithm>

namespace tfs {
namespace {

// An entry holds, from the lowest bit on: the bits of the code with its extra ones (8), those of the
// code alone (4), two flags, and from bit 16 on the value to which the extra bits are added.
constexpr uint32_t kCopy = 1 << 12, kEnd = 1 << 13;
// A block's header takes at most 563 bytes, and a load reaches 8 further.
constexpr int64_t kLongestHeader = 600;
// A name or comment that goes on for longer is damage.
constexpr int64_t kLongestMemberHeader = 1 << 20;

constexpr uint32_t meaning(uint32_t value, uint32_t extra_bits) { return value << 16 | extra_bits; }
constexpr uint32_t size_of(uint32_t entry) { return entry & 0xFF; }

TFS_INLINE int64_t value_of(uint32_t entry, uint64_t bits) {
  const uint64_t own = bits & ((uint64_t{1} << size_of(entry)) - 1);
  return static_cast<int64_t>((entry >> 16) + (own >> (entry >> 8 & 15)));
}

// The symbols that no stream may use mean nothing, which gives them the entry 0.
struct Meanings {
  std::array<uint32_t, 288> literals{};
  std::array<uint32_t, 32> distances{};
  std::array<uint32_t, 19> lengths{};

  Meanings() {
    std::fill_n(literals.begin(), 256, meaning(1, 0));
    literals[256] = kEnd;
    for (uint32_t n = 0, value = 3; n < 28; ++n) {
      const uint32_t extra = n < 8 ? 0 : n / 4 - 1;
      literals[257 + n] = meaning(value, extra) | kCopy;
      value += 1 << extra;
    }
    literals[285] = meaning(258, 0) | kCopy;
    for (uint32_t n = 0, value = 1; n < 30; ++n) {
      const uint32_t extra = n < 4 ? 0 : n / 2 - 1;
      distances[n] = meaning(value, extra);
      value += 1 << extra;
    }
    for (uint32_t n = 0; n < 19; ++n) lengths[n] = meaning(n, 0) | kCopy;
  }
};

const Meanings kMeanings;

uint32_t reversed(uint32_t code, int length) {
  uint32_t result = 0;
  for (; length; --length, code >>= 1) result = result << 1 | (code & 1);
  return result;
}

}  // namespace

template <int kDirectBits>
bool Code<kDirectBits>::build(const uint8_t* lengths, int count, const uint32_t* meanings) {
  counts_.fill(0);
  direct_.fill(0);
  for (int symbol = 0; symbol < count; ++symbol) ++counts_[lengths[symbol]];
  std::array<int, 16> places{}, codes{};
  for (int length = 1, place = 0, code = 0; length < 16; ++length) {
    places[length] = place;
    codes[length] = code;
    place += counts_[length];
    code = (code + counts_[length]) * 2;
    if (code > 2 << length) return false;
  }
  for (int symbol = 0; symbol < count; ++symbol) {
    const int length = lengths[symbol];
    if (!length) continue;
    const uint32_t entry = meanings[symbol] ? meanings[symbol] + (length << 8 | length) : 0;
    sorted_[places[length]++] = entry;
    if (length > kDirectBits) continue;
    for (size_t n = reversed(codes[length]++, length); n < direct_.size(); n += size_t{1} << length) {
      direct_[n] = entry;
    }
  }
  return true;
}

template <int kDirectBits>
uint32_t Code<kDirectBits>::long_entry(uint64_t bits) const {
  // `rank` is the code so far, less the first code of its length.
  for (int length = 1, rank = 0, place = 0; length < 16; ++length, bits >>= 1) {
    rank = rank * 2 + static_cast<int>(bits & 1);
    if (rank < counts_[length]) return sorted_[place + rank];
    rank -= counts_[length];
    place += counts_[length];
  }
  return 0;
}

std::vector<Spot> Skimmer::feed(Bytes input) {
  std::vector<Spot> spots;
  if (next_ != Next::kNothing) input_.insert(input_.end(), input.begin, input.end);
  for (bool goes_on = true; goes_on;) {
    if (open_ && offset_ >= open_->offset + kHistorySize) {
      spots.push_back(std::move(*open_));
      open_.reset();
    }
    // A border is worth waiting for: it needs no header, and a member's start no history.
    const int64_t overdue = due_ + spacing_ / 4;
    if (next_ == Next::kMember) {
      goes_on = read_member_header();
    } else if (next_ == Next::kBlock) {
      if (!open_ && offset_ >= due_) open_spot(false);
      goes_on = read_block_header();
    } else if (next_ == Next::kSymbols) {
      if (!open_ && offset_ >= overdue) open_spot(true);
      goes_on = open_ ? read_symbols<true>(open_->offset + kHistorySize) : read_symbols<false>(overdue);
    } else {
      goes_on = false;
    }
  }
  const int64_t used = std::min(bit_ / 8 - start_, static_cast<int64_t>(input_.size()));
  input_.erase(input_.begin(), input_.begin() + used);
  start_ += used;
  return spots;
}

bool Skimmer::read_member_header() {
  if (left() < 12) return false;
  const uint8_t *const begin = at(bit_), *const end = begin + left();
  int64_t size = 2;
  if (is_gzip_) {
    if (begin[0] != 0x1F || begin[1] != 0x8B) return fail();
    const int flags = begin[3];
    size = flags & 4 ? 12 + load<uint16_t>(begin + 10) : 10;
    for (const int text : {8, 16}) {  // The name and the comment.
      if (flags & text && size <= left()) size = std::find(begin + size, end, 0) + 1 - begin;
    }
    size += flags & 2;
  }
  if (size > left()) return size > kLongestMemberHeader && fail();
  bit_ += 8 * size;
  next_ = Next::kBlock;
  return true;
}

bool Skimmer::read_block_header() {
  if (left() < kLongestHeader) return false;
  const int64_t first = bit_;
  is_last_block_ = take(1);
  const uint32_t kind = take(2);
  if (kind == 0) {
    bit_ = (bit_ + 7) / 8 * 8;
    const int64_t size = take(16);
    if (take(16) != (size ^ 0xFFFF)) return fail();
    bit_ += 8 * size;
    offset_ += size;
    end_block();
    return true;
  }
  if (kind == 1 && !has_fixed_codes_) {
    std::array<uint8_t, 288> lengths;
    for (int n = 0; n < 288; ++n) lengths[n] = n < 144 || n >= 280 ? 8 : n < 256 ? 9 : 7;
    literals_.build(lengths.data(), 288, kMeanings.literals.data());
    lengths.fill(5);
    distances_.build(lengths.data(), 32, kMeanings.distances.data());
  }
  if (kind == 3 || (kind == 2 && !read_codes())) return fail();
  has_fixed_codes_ = kind == 1;
  header_.clear();
  for (int64_t bit = first; bit < bit_; bit += 8) {
    header_.push_back(static_cast<uint8_t>(load<uint16_t>(at(bit)) >> bit % 8));
  }
  header_bits_ = bit_ - first;
  next_ = Next::kSymbols;
  return true;
}

bool Skimmer::read_codes() {
  const int literals = 257 + take(5), distances = 1 + take(5), given = 4 + take(4);
  constexpr int kOrder[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  std::array<uint8_t, 288 + 32> lengths{};
  for (int n = 0; n < given; ++n) lengths[kOrder[n]] = static_cast<uint8_t>(take(3));
  Code<7> code;
  if (!code.build(lengths.data(), 19, kMeanings.lengths.data())) return false;
  for (int count = 0; count < literals + distances;) {
    const uint32_t entry = code.entry(load<uint32_t>(at(bit_)) >> bit_ % 8), symbol = entry >> 16;
    if (!entry || (symbol == 16 && !count)) return false;
    bit_ += size_of(entry);
    const int times = symbol < 16 ? 1 : symbol == 16 ? 3 + take(2) : symbol == 17 ? 3 + take(3) : 11 + take(7);
    if (count + times > literals + distances) return false;
    const auto length = static_cast<uint8_t>(symbol < 16 ? symbol : symbol == 16 ? lengths[count - 1] : 0);
    std::fill_n(lengths.begin() + count, times, length);
    count += times;
  }
  return literals_.build(lengths.data(), literals, kMeanings.literals.data()) &&
         distances_.build(lengths.data() + literals, distances, kMeanings.distances.data());
}

template <bool kMarks>
bool Skimmer::read_symbols(int64_t until) {
  const uint8_t* const input = input_.data();
  const int64_t last = 8 * (static_cast<int64_t>(input_.size()) - 8);
  int64_t bit = bit_ - 8 * start_, offset = offset_;
  uint32_t entry = kCopy;
  while (bit <= last && offset < until) {
    // That is at least 57 bits, and a copy takes at most 48.
    uint64_t bits = load<uint64_t>(input + (bit >> 3)) >> (bit & 7);
    entry = literals_.entry(bits);
    if (entry & kCopy) {
      const int64_t length = value_of(entry, bits);
      bit += size_of(entry);
      bits >>= size_of(entry);
      if (!(entry = distances_.entry(bits))) break;
      if constexpr (kMarks) {
        const int64_t from = offset - value_of(entry, bits) - (open_->offset - kHistorySize);
        const int64_t to = std::min(from + length, kHistorySize);
        if (from < to) std::fill(open_->is_needed.data() + from, open_->is_needed.data() + to, uint8_t{1});
      }
      bit += size_of(entry);
      offset += length;
      continue;
    }
    if (!(entry >> 16)) break;
    // Two more literals fit, which saves their loads.
    for (int more = 2;; --more) {
      bit += size_of(entry);
      ++offset;
      if (!more) break;
      bits >>= size_of(entry);
      const uint32_t following = literals_.entry(bits);
      if ((following & ~0xFFFu) != meaning(1, 0)) break;
      entry = following;
    }
  }
  bit_ = bit + 8 * start_;
  offset_ = offset;
  if (!entry) return fail();
  if (!(entry & kEnd)) return offset >= until;
  bit_ += size_of(entry);
  end_block();
  return true;
}

void Skimmer::end_block() {
  next_ = is_last_block_ ? Next::kMember : Next::kBlock;
  if (is_last_block_) bit_ = (bit_ + 7) / 8 * 8 + (is_gzip_ ? 64 : 32);
}

void Skimmer::open_spot(bool is_inside) {
  open_ = Spot{bit_, offset_, {}, 0, std::vector<uint8_t>(kHistorySize)};
  if (is_inside) {
    open_->header = header_;
    open_->header_bits = header_bits_;
  }
  due_ = (offset_ / spacing_ + 1) * spacing_;
}

bool Skimmer::fail() {
  next_ = Next::kNothing;
  return false;
}

uint32_t Skimmer::take(int count) {
  const uint32_t bits = load<uint32_t>(at(bit_)) >> bit_ % 8;
  bit_ += count;
  return bits & ((1u << count) - 1);
}

}  // namespace tfs
