#include "pattern.h"

#include "varints.h"

namespace tfs {
namespace {

constexpr size_t kLongestVarint = 10;
// Around the key: the entry's tag and length, the key's, the value's, the list's and the run's.
constexpr size_t kPrefixOverhead = 10;

std::vector<uint8_t> entry_prefix(const std::string& key, Kind kind, size_t size) {
  std::vector<uint8_t> bytes(key.size() + kPrefixOverhead);
  const uint8_t start[] = {0x0a, static_cast<uint8_t>(bytes.size() - 2 + size), 0x0a,
                           static_cast<uint8_t>(key.size())};
  const uint64_t end = 0x12 | (size + 4) << 8 | uint64_t{packed_prefix(kind, size)} << 16;
  std::memcpy(bytes.data(), start, 4);
  std::memcpy(bytes.data() + 4, key.data(), key.size());
  std::memcpy(bytes.data() + 4 + key.size(), &end, 6);
  return bytes;
}

size_t size_of_number(Kind kind) { return kind == kFloat ? sizeof(float) : sizeof(int64_t); }

bool is_single_short_string(Bytes value, size_t prefix_size) {
  const size_t size = value.size() - 4;
  return size < 0x80 && prefix_size + size < 0x80 &&
         load<uint32_t>(value.begin) == packed_prefix(kBytes, static_cast<uint32_t>(size));
}

Kind kind_of_single_number(Bytes value) {
  const size_t size = value.size() - 4;
  if (size - 1 >= kLongestVarint) return kNone;
  const uint32_t prefix = load<uint32_t>(value.begin);
  if (size == 4 && prefix == packed_prefix(kFloat, 4)) return kFloat;
  return prefix == packed_prefix(kInt, size) ? kInt : kNone;
}

}  // namespace

void Pattern::clear() {
  steps_.clear();
  entries_.clear();
  single_steps_ = 0;
}

bool Pattern::add(Bytes key, Bytes value, Target target) {
  Entry& entry = entries_.emplace_back(Entry{std::string(key.begin, key.end), {}, target});
  Step& step = steps_.emplace_back(Step{});
  const size_t size = key.size() + kPrefixOverhead;
  const bool is_id = target.numbers && target.ids && is_single_short_string(value, size);
  const Kind kind = is_id ? kBytes : kind_of_single_number(value);
  if (kind == kNone || size + kLongestVarint >= 0x80 || (target.slot && kind != target.kind)) {
    entry.target.numbers = nullptr;
    ++single_steps_;
    return false;
  }
  single_steps_ += kind == kBytes || value.size() - 4 > 8;
  entry.prefix = entry_prefix(entry.key, kind, kind == kFloat ? sizeof(float) : 0);
  step.prefix = entry.prefix.data();
  step.prefix_size = size;
  step.kind = kind;
  step.head = load<uint64_t>(step.prefix);
  step.tail = load<uint64_t>(step.prefix + size - 8);
  const std::vector<uint8_t> longer = entry_prefix(entry.key, kind, 1);
  step.head_per_byte = load<uint64_t>(longer.data()) - step.head;
  step.tail_per_byte = load<uint64_t>(longer.data() + size - 8) - step.tail;
  return target.numbers;
}

TFS_INLINE bool Pattern::take_number(const Step& step, Bytes& entries, size_t row) const {
  if (entries.size() < step.prefix_size) return false;
  const uint8_t* const number = entries.begin + step.prefix_size;
  const uint64_t head = load<uint64_t>(entries.begin), tail = load<uint64_t>(number - 8);
  const size_t left = entries.end - number;
  // Those two words cover a key of up to 6 bytes. This covers the middle of a longer one.
  for (size_t end = 16; !TFS_LIKELY(end >= step.prefix_size); end += 8) {
    const size_t at = std::min(end - 8, step.prefix_size - 14);
    if (load<uint64_t>(entries.begin + at) != load<uint64_t>(step.prefix + at)) return false;
  }
  if (step.kind == kFloat) {
    if (((head ^ step.head) | (tail ^ step.tail)) || left < sizeof(float)) return false;
    entries.begin = number + sizeof(float);
    if (step.out) static_cast<uint32_t*>(step.out)[row] = load<uint32_t>(number);
    return true;
  }
  const size_t size = tail >> 56;
  if (((head - size * step.head_per_byte) ^ step.head) |
      ((tail - size * step.tail_per_byte) ^ step.tail) | (size > left)) {
    return false;
  }
  entries.begin = number + size;
  int64_t value = 0;
  if (step.kind == kBytes) {
    // Above that, a byte that was taken for a length would only be the start of one.
    if (step.prefix_size + size >= 0x80) return false;
    const Ids& ids = *entries_[&step - steps_.data()].target.ids;
    return ids.find({number, entries.begin}, static_cast<int64_t*>(step.out)[row]);
  }
  if (TFS_LIKELY(size - 1 < 8)) {
    if (!step.out) return true;
    if (!decode_one_varint(entries.begin, size, value)) return false;
  } else {
    Bytes rest{number, entries.begin};
    uint64_t bits;
    if (!wire::take_varint(rest, bits) || !rest.empty()) return false;
    value = static_cast<int64_t>(bits);
  }
  if (step.out) static_cast<int64_t*>(step.out)[row] = value;
  return true;
}

bool Pattern::take_other(const Entry& expected, Bytes& entries) {
  Bytes entry, key, value;
  if (!wire::take_expected(entries, 1, entry) || !wire::take_expected(entry, 1, key) ||
      !wire::take_expected(entry, 2, value) || !entry.empty() || key.size() != expected.key.size() ||
      std::memcmp(key.begin, expected.key.data(), key.size())) {
    return false;
  }
  if (expected.target.slot) *expected.target.slot = {value};
  return true;
}

void Pattern::make_room(size_t rows) {
  for (size_t index = 0; index < steps_.size(); ++index) {
    if (Values* numbers = entries_[index].target.numbers) {
      steps_[index].out = numbers->room<uint8_t>(rows * size_of_number(steps_[index].kind));
    }
  }
}

bool Pattern::match(Bytes payload, size_t rows_left) {
  Bytes entries;
  if (steps_.empty() || !wire::take_expected(payload, 1, entries) || !payload.empty()) return false;
  const size_t row = matched_;
  if (!row) make_room(rows_left);
  for (const Step& step : steps_) {
    if (TFS_LIKELY(step.kind != kNone)) {
      if (!take_number(step, entries, row)) return false;
    } else {
      Bytes rest = entries;  // A separate variable lets `entries` stay in registers.
      if (!take_other(entries_[&step - steps_.data()], rest)) return false;
      entries = rest;
    }
  }
  matched_ += entries.empty();
  return entries.empty();
}

bool Pattern::take_singly(const Step& step, Bytes* group) const {
  for (size_t row = 0; row < kGroup; ++row) {
    if (!(step.kind != kNone ? take_number(step, group[row], matched_ + row)
                             : take_other(entries_[&step - steps_.data()], group[row]))) {
      return false;
    }
  }
  return true;
}

bool Pattern::match_group(const Bytes* payloads, size_t rows_left) {
  Bytes entries[kGroup];
  for (size_t row = 0; row < kGroup; ++row) {
    Bytes payload = payloads[row];
    if (!wire::take_expected(payload, 1, entries[row]) || !payload.empty()) return false;
  }
  if (!matched_) make_room(rows_left);
  if (!take_group(entries)) return false;
  matched_ += kGroup;
  return true;
}

void Pattern::pause() {
  for (size_t index = 0; matched_ && index < steps_.size(); ++index) {
    if (Values* numbers = entries_[index].target.numbers) {
      numbers->grow(matched_ * size_of_number(steps_[index].kind));
    }
  }
  matched_ = 0;
}

}  // namespace tfs
