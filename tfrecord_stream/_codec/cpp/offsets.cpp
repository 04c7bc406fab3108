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

}  // namespace

bool parse_offsets(Bytes text, int64_t skipped, int64_t count, std::vector<int64_t>& offsets) {
  for (; skipped > 1 && !text.empty(); --skipped) {
    const void* end = std::memchr(text.begin, '\n', text.size());
    text.begin = end ? static_cast<const uint8_t*>(end) + 1 : text.end;
  }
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
  constexpr size_t kBlock = 64;
  std::vector<int64_t> marks;
  int64_t next = (lines_before / every + 1) * every;
  for (size_t start = 0; start < text.size(); start += kBlock) {
    const uint8_t* const block = text.begin + start;
    const size_t size = std::min(kBlock, text.size() - start);
    uint8_t count = 0;  // This loop is vectorised, and most blocks need no other.
    for (size_t at = 0; size == kBlock && at < kBlock; ++at) count += block[at] == '\n';
    if (size == kBlock && lines_before + count < next) {
      lines_before += count;
      continue;
    }
    for (size_t at = 0; at < size; ++at) {
      lines_before += block[at] == '\n';
      if (lines_before < next) continue;
      marks.push_back(start + at + 1);
      next += every;
    }
  }
  return marks;
}

std::optional<std::vector<int64_t>> read_offsets(const std::vector<std::string>& paths,
                                                 const std::vector<Lookup>& lookups) {
  std::vector<int64_t> offsets;
  std::vector<uint8_t> text;
  RangeReader reader;
  const Lookup* last = nullptr;
  for (const Lookup& each : lookups) {
    if (!last || last->file != each.file || last->start != each.start || last->size != each.size) {
      text.resize(each.size);
      const Range range{-1, each.start, each.size, nullptr, &paths.at(each.file)};
      if (!reader.read(range, text.data())) return {};
    }
    last = &each;
    if (each.skipped < 0) {
      for (size_t at = 0; at + 8 <= text.size(); at += 8) offsets.push_back(load<int64_t>(&text[at]));
    } else if (!parse_offsets({text.data(), text.data() + text.size()}, each.skipped, each.count, offsets)) {
      return {};
    }
  }
  return offsets;
}

}  // namespace tfs
