#include "offsets.h"

#include <algorithm>

#include "ranges.h"

namespace tfs {
namespace {

bool take_number(Bytes& text, int64_t& number) {
  const uint8_t* const first = text.begin;
  const uint8_t* const last = first + std::min<size_t>(text.size(), 18);
  for (number = 0; text.begin < last && *text.begin - unsigned{'0'} < 10; ++text.begin) {
    number = 10 * number + (*text.begin - '0');
  }
  return text.begin > first;
}

bool take(Bytes& text, uint8_t wanted) {
  return !text.empty() && *text.begin == wanted && ++text.begin;
}

// `end` is where the record before it ended, or -1. It becomes where this one does.
bool take_line(Bytes& text, int64_t& start, int64_t& end) {
  int64_t size;
  if (!take_number(text, start) || !take(text, ' ') || !take_number(text, size)) return false;
  take(text, '\r');
  if (!take(text, '\n') || (end >= 0 && start != end)) return false;
  end = start + size;
  return true;
}

// Eight bytes at a time. Compilers do not reliably vectorise the plain loop.
template <size_t kSize>
uint8_t newlines_in(const uint8_t* block) {
  constexpr uint64_t kOnes = 0x0101010101010101u, kLows = 0x7f * kOnes;
  uint64_t others = 0;
  for (size_t at = 0; at < kSize; at += 8) {
    const uint64_t word = load<uint64_t>(block + at) ^ ('\n' * kOnes);
    others += (((word & kLows) + kLows) | word) >> 7 & kOnes;
  }
  return static_cast<uint8_t>(kSize - (others * kOnes >> 56));
}

// Passes the blocks that end fewer than `lines` lines, and takes those off `lines`.
template <size_t kSize>
void skip_blocks(Bytes& text, int64_t& lines) {
  for (uint8_t count; text.size() >= kSize && (count = newlines_in<kSize>(text.begin)) < lines;) {
    text.begin += kSize, lines -= count;
  }
}

// Whether the text has so many, which must be at least one. `lines` becomes how many it lacks.
bool skip_lines(Bytes& text, int64_t& lines) {
  skip_blocks<64>(text, lines);
  skip_blocks<8>(text, lines);
  for (; lines && !text.empty(); ++text.begin) lines -= *text.begin == '\n';
  return !lines;
}

}  // namespace

bool parse_offsets(Bytes text, int64_t skipped, int64_t count, std::vector<int64_t>& offsets) {
  if (int64_t lines = skipped - 1; lines > 0) skip_lines(text, lines);
  int64_t start, end = -1;
  if (skipped && !take_line(text, start, end)) return false;
  for (int64_t line = 0; line < count; ++line) {
    if (!take_line(text, start, end)) return false;
    offsets.push_back(start);
  }
  offsets.push_back(end);
  return text.empty() || take_line(text, start, end);
}

std::vector<int64_t> mark_lines(Bytes text, int64_t every, int64_t& lines_before) {
  std::vector<int64_t> marks;
  const uint8_t* const first = text.begin;
  while (!text.empty()) {
    const int64_t wanted = every - lines_before % every;
    int64_t lacking = wanted;
    if (skip_lines(text, lacking)) marks.push_back(text.begin - first);
    lines_before += wanted - lacking;
  }
  return marks;
}

std::optional<std::vector<int64_t>> read_offsets(const std::vector<std::string>& paths,
                                                 const std::vector<Lookup>& lookups) {
  std::vector<int64_t> offsets;
  std::vector<Range> ranges;
  for (const Lookup& each : lookups) {
    ranges.push_back({kNoFile, each.start, each.size, nullptr, &paths.at(each.file)});
  }
  NeighbourReader reader(ranges);
  for (size_t index = 0; index < lookups.size(); ++index) {
    const Lookup& each = lookups[index];
    const uint8_t* const text = reader.view(index);
    if (!text) return {};
    if (each.skipped < 0) {
      for (int64_t at = 0; at + 8 <= each.size; at += 8) offsets.push_back(load<int64_t>(text + at));
    } else if (!parse_offsets({text, text + each.size}, each.skipped, each.count, offsets)) {
      return {};
    }
  }
  return offsets;
}

}  // namespace tfs
