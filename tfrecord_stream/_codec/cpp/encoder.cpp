#include "encoder.h"

#include <stdexcept>

#include "crc32c.h"
#include "framing.h"

namespace tfs {
namespace {

// The tags of the length-delimited fields 1 and 2.
constexpr uint8_t kFirst = 0x0a, kSecond = 0x12;
constexpr size_t kLongestVarint = 10;
constexpr size_t kRowsAhead = 16;

template <typename T>
TFS_INLINE void store(uint8_t* at, T value) {
  std::memcpy(at, &value, sizeof value);
}

TFS_INLINE size_t varint_size(uint64_t value) {
  return static_cast<size_t>(9 * (64 - leading_zeros(value | 1)) + 64) / 64;
}

size_t field_size(size_t length) { return 1 + varint_size(length) + length; }

// It always writes kLongestVarint bytes, because a branch on the size would often be mispredicted.
TFS_INLINE void put_varint(uint8_t* at, uint64_t value, size_t size) {
  static constexpr uint64_t kContinues[] = {
      0, 0, 0x80, 0x8080, 0x808080, 0x80808080, 0x8080808080, 0x808080808080, 0x80808080808080,
      0x8080808080808080, 0x8080808080808080};
  uint64_t word = (value & 0x0fffffffu) | (value & 0x00fffffff0000000u) << 4;
  word = (word & 0x00003fff00003fffu) | (word & 0x0fffc0000fffc000u) << 2;
  word = (word & 0x007f007f007f007fu) | (word & 0x3f803f803f803f80u) << 1;
  store(at, word | kContinues[size]);
  store(at + 8, static_cast<uint16_t>(value >> 56 | 0x100));
}

TFS_INLINE int64_t integer_at(Number type, const uint8_t* first, size_t index) {
  if (TFS_LIKELY(type == Number::kInt64)) return load<int64_t>(first + 8 * index);
  switch (type) {
    case Number::kBool: return first[index] != 0;
    case Number::kInt8: return load<int8_t>(first + index);
    case Number::kUint8: return first[index];
    case Number::kInt16: return load<int16_t>(first + 2 * index);
    case Number::kUint16: return load<uint16_t>(first + 2 * index);
    case Number::kInt32: return load<int32_t>(first + 4 * index);
    default: return load<uint32_t>(first + 4 * index);
  }
}

size_t list_size(const Cell& cell) {
  size_t size = cell.packed.empty() ? 0 : field_size(cell.packed.size());
  for (size_t index = 0; index < cell.count; ++index) size += field_size(cell.strings[index].size());
  return size;
}

size_t feature_size(const Cell& cell, size_t list) { return cell.kind == kNone ? 0 : field_size(list); }

Bytes bytes_of(const std::string& text) {
  const auto* begin = reinterpret_cast<const uint8_t*>(text.data());
  return {begin, begin + text.size()};
}

[[noreturn]] TFS_NOINLINE void out_of_bounds() {
  throw std::out_of_range("a bound lies outside its array");
}

struct Stretch {
  size_t start, stop;
};

TFS_INLINE Stretch between(const Integers& bounds, size_t index, size_t limit) {
  if (index + 1 >= bounds.size) out_of_bounds();
  // A negative bound turns into one that is too large.
  const Stretch found{static_cast<size_t>(bounds.data[index]),
                      static_cast<size_t>(bounds.data[index + 1])};
  if (found.start > found.stop || found.stop > limit) out_of_bounds();
  return found;
}

// False if the record lacks the key.
TFS_INLINE bool find_place(const SourceColumn& column, size_t row, size_t& place) {
  place = row;
  if (!column.places) return true;
  if (row >= column.places->size) out_of_bounds();
  const int64_t found = column.places->data[row];
  place = static_cast<size_t>(found);
  return found >= 0;
}

// `strings` holds what the result points to.
Cell cell_of(const SourceColumn& column, size_t index, FrameWriter& writer,
             std::vector<Bytes>& strings) {
  const size_t limit = !column.strings ? column.values.size() / size_of(column.type)
                                       : std::max<size_t>(column.strings->size, 1) - 1;
  Stretch values{index * column.width, (index + 1) * column.width};
  if (column.cells) {
    values = between(*column.cells, index, limit);
  } else if (column.width && index >= (column.width == 1 ? limit : limit / column.width)) {
    out_of_bounds();
  }
  const uint8_t* first = column.values.begin;
  if (!column.strings) {
    first += values.start * size_of(column.type);
    return writer.numbers(column.type, first, values.stop - values.start);
  }
  strings.clear();
  for (size_t each = values.start; each < values.stop; ++each) {
    const Stretch string = between(*column.strings, each, column.values.size());
    strings.push_back({first + string.start, first + string.stop});
  }
  return {kBytes, {}, strings.data(), strings.size()};
}

}  // namespace

TFS_INLINE void FrameWriter::head(uint8_t tag, size_t length) {
  uint8_t* at = out.room<uint8_t>(1 + kLongestVarint);
  at[0] = tag;
  if (TFS_LIKELY(length < 128)) {
    at[1] = static_cast<uint8_t>(length);
    return out.grow(2);
  }
  put_varint(at + 1, length, varint_size(length));
  out.grow(1 + varint_size(length));
}

void FrameWriter::open(uint8_t tag, Message& message) {
  *out.room<uint8_t>(1 + message.width) = tag;
  out.grow(1 + message.width);
  message.start = out.size();
}

void FrameWriter::close(Message& message) {
  const size_t length = out.size() - message.start, width = varint_size(length);
  const size_t place = message.start - message.width;
  if (width != message.width) {
    out.room<uint8_t>(width);
    std::memmove(out.data() + place + width, out.data() + message.start, length);
    out.truncate(place + width + length);
    message.width = width;
  }
  uint8_t digits[kLongestVarint];
  put_varint(digits, length, width);
  std::copy_n(digits, std::min(width, kLongestVarint), out.data() + place);
}

void FrameWriter::content(const Cell& cell, size_t list_size) {
  if (cell.kind == kNone) return;
  head(static_cast<uint8_t>(cell.kind << 3 | 2), list_size);
  if (!cell.packed.empty()) {
    head(kFirst, cell.packed.size());
    out.append(cell.packed);
  }
  for (size_t index = 0; index < cell.count; ++index) {
    head(kFirst, cell.strings[index].size());
    if (!cell.strings[index].empty()) out.append(cell.strings[index]);
  }
}

void FrameWriter::begin_record() {
  record_ = out.size();
  has_lists_ = false;
  out.room<uint8_t>(kHeaderSize);
  out.grow(kHeaderSize);
  open(kFirst, features_);
}

void FrameWriter::feature(Bytes key, const Cell& cell) {
  const size_t list = list_size(cell), size = feature_size(cell, list);
  head(kFirst, field_size(key.size()) + field_size(size));
  head(kFirst, key.size());
  out.append(key);
  head(kSecond, size);
  content(cell, list);
}

void FrameWriter::begin_lists() {
  close(features_);
  open(kSecond, lists_);
  has_lists_ = true;
}

void FrameWriter::begin_list(Bytes key) {
  open(kFirst, entry_);
  head(kFirst, key.size());
  out.append(key);
  open(kSecond, steps_);
}

void FrameWriter::step(const Cell& cell) {
  const size_t list = list_size(cell);
  head(kFirst, feature_size(cell, list));
  content(cell, list);
}

void FrameWriter::end_list() {
  close(steps_);
  close(entry_);
}

void FrameWriter::end_record() {
  close(has_lists_ ? lists_ : features_);
  uint8_t* const end = out.room<uint8_t>(4);
  uint8_t* const header = out.data() + record_;
  const Bytes payload{header + kHeaderSize, end};
  store<uint64_t>(header, payload.size());
  store(header + 8, masked_crc({header, header + 8}));
  store(end, masked_crc(payload));
  out.grow(4);
}

Cell FrameWriter::numbers(Number type, const uint8_t* first, size_t count) {
  if (type == Number::kFloat32) return {kFloat, {first, first + 4 * count}};
  varints_.truncate(0);
  // In parts, since the longest varints take ten times the room of the shortest.
  for (size_t index = 0; index < count;) {
    const size_t stop = std::min<size_t>(count, index + 4096);
    uint8_t* const start = varints_.room<uint8_t>((stop - index) * kLongestVarint);
    uint8_t* at = start;
    for (; index < stop; ++index) {
      const auto value = static_cast<uint64_t>(integer_at(type, first, index));
      const size_t size = varint_size(value);
      put_varint(at, value, size);
      at += size;
    }
    varints_.grow(static_cast<size_t>(at - start));
  }
  return {kInt, {varints_.data(), varints_.data() + varints_.size()}};
}

ColumnEncoder::ColumnEncoder(std::vector<SourceColumn> columns) {
  for (SourceColumn& column : columns) {
    if (!column.steps) singles_.push_back(single_of(column));
    (column.steps ? lists_ : features_).push_back(std::move(column));
  }
}

ColumnEncoder::Single ColumnEncoder::single_of(const SourceColumn& column) {
  // Five fields start before the number, each with a tag and a length.
  Single single{0, size_of(column.type), 10 + column.key.size()};
  if (column.strings || column.cells || column.width != 1 || single.head_size > kHeadRoom) {
    return single;
  }
  single.count = column.values.size() / size_of(column.type);
  const uint8_t blank[kLongestVarint] = {};
  FrameWriter writer;
  for (size_t size = 1; size <= kLongestVarint; ++size) {
    writer.out.truncate(0);
    const Kind kind = column.type == Number::kFloat32 ? kFloat : kInt;
    writer.feature(bytes_of(column.key), {kind, {blank, blank + size}});
    std::memcpy(single.heads[size - 1].data(), writer.out.data(), single.head_size);
  }
  return single;
}

EncodedFrames ColumnEncoder::encode(size_t start, size_t stop) const {
  FrameWriter writer;
  Values& out = writer.out;
  Values bounds;
  std::vector<Bytes> strings;
  bounds.push<int64_t>(0);
  for (size_t row = start, place = 0; row < stop; ++row) {
    writer.begin_record();
    const Single* single = singles_.data();
    for (auto column = features_.begin(); column != features_.end(); ++column, ++single) {
      if (!find_place(*column, row, place)) continue;
      if (place >= single->count) {
        writer.feature(bytes_of(column->key), cell_of(*column, place, writer, strings));
        continue;
      }
      uint8_t* const at = out.room<uint8_t>(kHeadRoom + kLongestVarint);
      const size_t head_size = single->head_size;
      // The processor follows fewer streams of reads than a table has columns.
      const size_t ahead = std::min(place + kRowsAhead, single->count);
      prefetch_line(column->values.begin + ahead * single->value_size);
      if (column->type == Number::kFloat32) {
        const auto bits = load<uint32_t>(column->values.begin + 4 * place);
        out.grow(head_size + 4);
        std::memcpy(at, single->heads[3].data(), kHeadRoom);
        store(at + head_size, bits);
      } else {
        const auto value =
            static_cast<uint64_t>(integer_at(column->type, column->values.begin, place));
        const size_t size = varint_size(value);
        out.grow(head_size + size);
        std::memcpy(at, single->heads[size - 1].data(), kHeadRoom);
        put_varint(at + head_size, value, size);
      }
    }
    if (!lists_.empty()) writer.begin_lists();
    for (const SourceColumn& column : lists_) {
      if (!find_place(column, row, place)) continue;
      const Stretch steps = between(*column.steps, place, INT64_MAX);
      writer.begin_list(bytes_of(column.key));
      for (size_t step = steps.start; step < steps.stop; ++step) {
        writer.step(cell_of(column, step, writer, strings));
      }
      writer.end_list();
    }
    writer.end_record();
    bounds.push(static_cast<int64_t>(out.size()));
    // One guess at the size of them all saves copying them as they grow.
    if (row == start) {
      out.room<uint8_t>(std::min<size_t>(out.size() * (stop - row - 1) / 4 * 5, 1 << 22));
    }
  }
  return {std::move(out), std::move(bounds)};
}

}  // namespace tfs
