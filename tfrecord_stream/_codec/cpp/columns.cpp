#include "columns.h"

#include <stdexcept>
#include <tuple>
#include <unordered_map>

#include "framing.h"
#include "prefetch.h"
#include "stacks.h"
#include "varints.h"

namespace tfs {
namespace {

constexpr int kMostCredit = 32, kCostOfMiss = 3, kRowsOfRest = 512;

bool have_one_form(const ColumnSpec& one, const ColumnSpec& other) {
  const auto form = [](const ColumnSpec& spec) {
    return std::tuple(spec.kind_of_values(), spec.is_sequence, spec.is_joined, spec.is_variable,
                      spec.width);
  };
  return form(one) == form(other);
}

bool append_ids(const Ids& ids, const Stored& feature, Values& out, Kind& kind) {
  const size_t start = out.size();
  if (!read_feature(feature, kBytes, out, kind)) return false;
  // An id is smaller than the `Bytes` that it replaces.
  const size_t count = (out.size() - start) / sizeof(Bytes);
  bool are_known = true;
  for (size_t index = 0; index < count; ++index) {
    int64_t id;
    are_known &= ids.find(load<Bytes>(out.data() + start + index * sizeof(Bytes)), id);
    std::memcpy(out.data() + start + index * sizeof id, &id, sizeof id);
  }
  out.truncate(start + count * sizeof(int64_t));
  return are_known;
}

bool append_feature(const ColumnSpec& spec, const Stored& feature, Values& out, Kind& kind) {
  if (spec.ids) return append_ids(*spec.ids, feature, out, kind);
  if (!spec.is_joined) return read_feature(feature, spec.kind, out, kind);
  Values strings;
  if (!read_feature(feature, kBytes, strings, kind)) return false;
  for (size_t at = 0; at < strings.size(); at += sizeof(Bytes)) {
    out.append(load<Bytes>(strings.data() + at));
  }
  return true;
}

// Whether what was added since `start` makes a cell. A division by 1 would not be free.
TFS_INLINE bool finish_cell(const ColumnSpec& spec, size_t unit, size_t start, Column& column) {
  const size_t added = column.values.size() - start;
  if (!spec.is_variable) return added == spec.width * unit;
  column.value_bounds.push<int64_t>(column.values.size() / unit);
  // The processor follows fewer streams of writes than a table has lists.
  column.values.prefetch_room();
  column.value_bounds.prefetch_room();
  return spec.width == 1 || added % (spec.width * unit) == 0;
}

bool append_any_cell(const ColumnSpec& spec, const Stored& feature, Column& column) {
  const size_t start = column.values.size();
  Kind kind;
  if (!append_feature(spec, feature, column.values, kind)) return false;
  if (kind != kNone && kind != spec.kind) return false;
  const size_t width = spec.width * spec.unit_size();
  const bool is_absent = column.values.size() == start && (kind == kNone || !spec.is_variable);
  if (is_absent && spec.is_nullable) {
    column.absent_cells.push<int64_t>(spec.is_variable ? column.value_bounds.size() / 8 - 1
                                                       : start / width);
  }
  if (is_absent && spec.fallback) {
    const auto* data = reinterpret_cast<const uint8_t*>(spec.fallback->data());
    const Stored fallback{{data + kReadBehind, data + spec.fallback->size()}};
    if (!(spec.ids ? read_feature(fallback, kInt, column.values, kind)
                   : append_feature(spec, fallback, column.values, kind))) {
      return false;
    }
  }
  return finish_cell(spec, spec.unit_size(), start, column);
}

template <typename Number>
TFS_INLINE bool append_numbers(const ColumnSpec& spec, const Stored& feature, Column& column) {
  const size_t start = column.values.size();
  if (Bytes run; is_packed_run(feature, spec.kind, run)) {
    if constexpr (std::is_same_v<Number, float>) {
      if (run.size() % sizeof(float)) return false;
      column.values.append(run);
    } else if (!append_varints(run, column.values)) {
      return false;
    }
  } else if (!feature.bytes.empty() || spec.fallback || spec.is_nullable) {
    return append_any_cell(spec, feature, column);
  }
  return finish_cell(spec, sizeof(Number), start, column);
}

// Appends one row, or one step of a sequence.
TFS_INLINE bool append_cell(const ColumnSpec& spec, const Stored& feature, Column& column) {
  return spec.kind == kInt     ? append_numbers<int64_t>(spec, feature, column)
         : spec.kind == kFloat ? append_numbers<float>(spec, feature, column)
                               : append_any_cell(spec, feature, column);
}

// Takes the steps at the start of a feature list that are one number each, and counts them.
int64_t append_single_steps(Kind kind, Bytes& steps, Values& out) {
  // The step's tag and length, and then the Feature's four bytes.
  constexpr size_t kPrefix = 6;
  const auto starts_with = [&](const uint8_t* at, uint32_t size) {
    return load<uint16_t>(at) == (0x0a | (size + 4) << 8) &&
           load<uint32_t>(at + 2) == packed_prefix(kind, size);
  };
  const uint8_t* at = steps.begin;
  size_t count = 0;
  if (kind == kFloat) {
    const size_t most = steps.size() / (kPrefix + sizeof(float));
    auto* const to = out.room<uint32_t>(most);
    for (; count < most && starts_with(at, sizeof(float)); at += kPrefix + sizeof(float)) {
      to[count++] = load<uint32_t>(at + kPrefix);
    }
  } else {
    auto* const to = out.room<int64_t>(steps.size() / (kPrefix + 1));
    for (size_t left; (left = steps.end - at) > kPrefix; ++count) {
      const size_t size = at[kPrefix - 1];
      if (size - 1 >= 8 || size > left - kPrefix || !starts_with(at, static_cast<uint32_t>(size)) ||
          !decode_one_varint(at + kPrefix + size, size, to[count])) {
        break;
      }
      at += kPrefix + size;
    }
  }
  out.grow(count * value_size(kind));
  steps.begin = at;
  return static_cast<int64_t>(count);
}

// Tables have dozens of single short strings in every record. False if this is not one.
TFS_INLINE bool append_single_string(const ColumnSpec& spec, const Stored& stored, Column& column) {
  const size_t size = stored.bytes.size() - 4;
  if (spec.kind != kBytes || spec.width != 1 || spec.is_variable || spec.is_joined ||
      size + 2 >= 0x80 || stored.bytes.size() < 4 || stored.is_whole_entry ||
      load<uint32_t>(stored.bytes.begin) != packed_prefix(kBytes, static_cast<uint32_t>(size))) {
    return false;
  }
  const Bytes string{stored.bytes.begin + 4, stored.bytes.end};
  int64_t id;
  if (!spec.ids) {
    column.values.push(string);
  } else if (spec.ids->find(string, id)) {
    column.values.push(id);
  } else {
    return false;
  }
  return true;
}

bool append_steps(const ColumnSpec& spec, Stored stored, Column& column) {
  if (spec.is_nullable && !stored.bytes.begin) {
    column.absent_lists.push<int64_t>(column.step_bounds.size() / 8 - 1);
  }
  int64_t steps = load<int64_t>(column.step_bounds.data() + column.step_bounds.size() - 8);
  if (spec.width == 1 && !spec.is_variable && spec.kind != kBytes && !stored.is_whole_entry) {
    steps += append_single_steps(spec.kind, stored.bytes, column.values);
  }
  const bool is_valid = for_each_step(stored, [&](const Stored& step) {
    ++steps;
    return append_cell(spec, step, column);
  });
  column.step_bounds.push(steps);
  return is_valid;
}

TFS_INLINE bool append_row(const ColumnSpec& spec, const Stored& stored, Column& column) {
  if (spec.is_sequence) return append_steps(spec, stored, column);
  return append_single_string(spec, stored, column) || append_cell(spec, stored, column);
}

bool holds_anything(const Stored& stored) {
  return !stored.for_each_part([](Bytes part) { return part.empty(); });
}

// Reserves what fixed columns will need, but no more than the frames could hold.
void prepare(const ColumnSpec& spec, size_t rows, size_t frame_bytes, Column& column) {
  if (spec.is_variable || spec.is_sequence) {
    (spec.is_sequence ? column.step_bounds : column.value_bounds).room<int64_t>(rows + 1);
  }
  if (spec.is_variable) column.value_bounds.push<int64_t>(0);
  if (spec.is_sequence) column.step_bounds.push<int64_t>(0);
  if (spec.is_variable || spec.is_sequence || !rows) return;
  // Decoding asks for room for one value per byte of input, so the last row needs extra.
  const size_t extra = spec.kind == kInt ? 9 * spec.width + kVarintSlack : 0;
  const size_t width = std::min(spec.width, frame_bytes / rows + 1);
  column.values.room<uint8_t>((rows * width + std::min(extra, frame_bytes)) * spec.unit_size());
}

// Reserves what columns of unknown size are heading for, which saves copying them as they grow.
void extrapolate(size_t bytes_done, size_t frame_bytes, std::vector<Column>& columns) {
  const double bytes_left = static_cast<double>(frame_bytes - bytes_done);
  for (Column& column : columns) {
    // A fixed column has its room, and must not move while a pattern fills it.
    if (!column.value_bounds.size() && !column.step_bounds.size()) continue;
    // A byte decodes to 8 at most. More than that came from defaults, which predict nothing.
    const double growth = std::min(8.0, column.values.size() / (bytes_done + 1.0));
    const auto more = static_cast<size_t>(bytes_left * growth);
    // An early guess gets more to spare, which costs nothing until it is written to.
    const size_t spare = more / (8 * bytes_done > frame_bytes ? 16 : 3);
    if (more > column.values.spare() + (16 << 10)) column.values.room<uint8_t>(more + spare);
  }
}

class FramesInMemory final : public FrameSource {
 public:
  explicit FramesInMemory(const std::vector<Bytes>& frames) : frames_(frames) {
    rows = frames.size();
    for (const Bytes frame : frames) bytes += frame.size();
  }

  Bytes frame(size_t row) override {
    const size_t later = row + Pattern::kGroup + 1;
    coming_.expect(later < rows ? frames_[later] : Bytes{});
    return frames_[row];
  }

 private:
  const std::vector<Bytes>& frames_;
  Coming& coming_ = coming;
};

}  // namespace

Values offsets_of_strings(const Values& strings) {
  const auto* const first = reinterpret_cast<const Bytes*>(strings.data());
  const size_t count = strings.size() / sizeof(Bytes);
  Values found;
  int64_t* const offsets = found.room<int64_t>(count + 1);
  found.grow((count + 1) * sizeof(int64_t));
  offsets[0] = 0;
  for (size_t index = 0; index < count; ++index) {
    offsets[index + 1] = offsets[index] + first[index].size();
  }
  return found;
}

std::pair<Values, Values> join_strings(const Values& strings) {
  const auto* const first = reinterpret_cast<const Bytes*>(strings.data());
  const size_t count = strings.size() / sizeof(Bytes);
  std::pair<Values, Values> joined(Values(), offsets_of_strings(strings));
  joined.first.room<uint8_t>(load<int64_t>(joined.second.data() + count * sizeof(int64_t)));
  for (size_t index = 0; index < count; ++index) joined.first.append(first[index]);
  return joined;
}

ColumnParser::ColumnParser(std::vector<ColumnSpec> specs, bool is_exhaustive)
    : specs_(std::move(specs)), is_exhaustive_(is_exhaustive), is_read_(2 * specs_.size()) {
  std::vector<std::string> keys;
  std::unordered_map<std::string, uint32_t> indices;
  for (uint32_t column = 0; column < specs_.size(); ++column) {
    ColumnSpec& spec = specs_[column];
    if (spec.kind == kNone || spec.kind > kInt || (spec.is_joined && spec.kind != kBytes) ||
        (spec.ids && (spec.is_joined || spec.kind != kBytes)) ||
        (spec.is_stacked && (!column || !have_one_form(spec, specs_[column - 1]))) ||
        spec.width == 0 || spec.width > UINT32_MAX) {
      throw std::invalid_argument("invalid column for the key " + spec.key);
    }
    if (spec.fallback) spec.fallback->insert(0, kReadBehind, '\0');
    const auto [found, is_new] = indices.emplace(spec.key, keys.size());
    if (is_new) keys.push_back(spec.key);
    const bool is_single = spec.is_one_number() && !spec.ids;
    auto& links = !is_single ? others_ : spec.kind == kInt ? single_ints_ : single_floats_;
    links.push_back({column, 2 * found->second + spec.is_sequence});
    is_read_[links.back().slot] = true;
  }
  keys_ = KeyTable(keys);
  slot_count_ = 2 * keys.size();
}

bool ColumnParser::parse_row(Bytes payload, std::vector<Stored>& slot_list, Column* columns) const {
  Stored* const slots = slot_list.data();
  // An absent key reads as an empty message, which has no kind and no steps.
  for (const auto* links : {&single_ints_, &single_floats_, &others_}) {
    for (const Link link : *links) slots[link.slot].bytes = {};
  }
  const bool is_valid = for_each_entry(payload, [&](bool is_list, Bytes key, const Stored& stored) {
    const int index = keys_.find(key);
    if (index >= 0) slots[2 * index + is_list] = stored;
    if (is_exhaustive_ && (index < 0 || !is_read_[2 * index + is_list]) && holds_anything(stored)) {
      return false;
    }
    return index != KeyTable::kNotUtf8;
  });
  if (!is_valid) return false;

  for (const Link link : single_ints_) {
    const Stored& stored = slots[link.slot];
    const size_t size = stored.bytes.size() - 4;
    int64_t value;
    if (TFS_LIKELY(size - 1 < 8 && !stored.is_whole_entry &&
                   load<uint32_t>(stored.bytes.begin) == packed_prefix(kInt, size) &&
                   decode_one_varint(stored.bytes.end, size, value))) {
      columns[link.column].values.push(value);
    } else if (!append_any_cell(specs_[link.column], stored, columns[link.column])) {
      return false;
    }
  }
  for (const Link link : single_floats_) {
    const Stored& stored = slots[link.slot];
    if (TFS_LIKELY(stored.bytes.size() == 8 && !stored.is_whole_entry &&
                   load<uint32_t>(stored.bytes.begin) == packed_prefix(kFloat, 4))) {
      columns[link.column].values.push(load<uint32_t>(stored.bytes.begin + 4));
    } else if (!append_any_cell(specs_[link.column], stored, columns[link.column])) {
      return false;
    }
  }
  for (const Link link : others_) {
    if (!append_row(specs_[link.column], slots[link.slot], columns[link.column])) return false;
  }
  return true;
}

void ColumnParser::learn(Bytes payload, Prediction& prediction, Stored* slots,
                         Column* columns) const {
  std::vector<Pattern::Target> targets(slot_count_);
  std::vector<int> readers(slot_count_), times_seen(slot_count_);
  std::vector<bool> is_filled(slot_count_);
  for (const auto* links : {&single_ints_, &single_floats_, &others_}) {
    for (const Link link : *links) {
      const ColumnSpec& spec = specs_[link.column];
      const bool is_single = spec.is_one_number() && !readers[link.slot];
      ++readers[link.slot];
      targets[link.slot] = {is_single ? &columns[link.column].values : nullptr,
                            is_single ? spec.kind : kNone, &slots[link.slot], spec.ids.get()};
    }
  }
  prediction.pattern.clear();
  const bool is_plain = for_each_entry(payload, [&](bool is_list, Bytes key, const Stored& stored) {
    const int index = keys_.find(key);
    if (is_list || stored.is_whole_entry || (index >= 0 && times_seen[2 * index]++)) return false;
    if (is_exhaustive_ && (index < 0 || !is_read_[2 * index])) return false;
    const Pattern::Target target = index < 0 ? Pattern::Target{} : targets[2 * index];
    if (prediction.pattern.add(key, stored.bytes, target)) is_filled[2 * index] = true;
    return true;
  });
  if (!is_plain) prediction.pattern.clear();
  prediction.rest.clear();
  for (const auto* links : {&single_ints_, &single_floats_, &others_}) {
    for (const Link link : *links) {
      if (!is_filled[link.slot]) prediction.rest.push_back(link);
    }
  }
}

// Takes whole groups for as long as the prediction holds, and returns the row after them.
size_t ColumnParser::parse_groups(FrameSource& source, size_t row, Prediction& prediction,
                                  size_t& bytes_done) {
  if (prediction.credit < kMostCredit || !prediction.rest.empty() || source.is_fleeting ||
      !prediction.pattern.takes_groups()) {
    return row;
  }
  for (; source.rows - row >= Pattern::kGroup; row += Pattern::kGroup) {
    Bytes payloads[Pattern::kGroup];
    size_t bytes = 0;
    for (size_t index = 0; index < Pattern::kGroup; ++index) {
      const Bytes frame = source.frame(row + index);
      if (!is_intact(frame)) return row;
      payloads[index] = payload_of(frame);
      bytes += frame.size();
    }
    if (!prediction.pattern.match_group(payloads, source.rows - row)) {
      prediction.credit -= Pattern::kGroup;  // These rows now go one by one.
      return row;
    }
    bytes_done += bytes;
  }
  return row;
}

bool ColumnParser::parse_predicted(Bytes payload, size_t rows_left, Prediction& prediction,
                                   std::vector<Stored>& slots, Column* columns) const {
  if (prediction.credit > 0) {
    for (const Link link : prediction.rest) slots[link.slot].bytes = {};
    if (prediction.pattern.match(payload, rows_left)) {
      prediction.credit = std::min(prediction.credit + 1, kMostCredit);
      return std::all_of(prediction.rest.begin(), prediction.rest.end(), [&](const Link link) {
        return append_row(specs_[link.column], slots[link.slot], columns[link.column]);
      });
    }
    prediction.pattern.pause();
    if ((prediction.credit -= kCostOfMiss) <= 0) prediction.credit = -kRowsOfRest;
  }
  if (!parse_row(payload, slots, columns)) return false;
  if (prediction.credit <= 0 && prediction.credit++ == 0) {
    learn(payload, prediction, slots.data(), columns);
    prediction.credit = kMostCredit / 2;
  }
  return true;
}

ParsedColumns ColumnParser::parse(const std::vector<Bytes>& frames) const {
  FramesInMemory source(frames);
  return parse(source);
}

ParsedColumns ColumnParser::parse(FrameSource& source) const {
  ParsedColumns parsed;
  parsed.columns.resize(specs_.size());
  // The columns whose strings must be saved, each with the size of what has been.
  std::vector<std::pair<Values*, size_t>> saved;
  for (size_t column = 0; column < specs_.size(); ++column) {
    prepare(specs_[column], source.rows, source.bytes, parsed.columns[column]);
    if (source.is_fleeting && specs_[column].holds_strings()) {
      saved.emplace_back(&parsed.columns[column].values, 0);
    }
  }
  std::vector<Stored> slots(slot_count_);
  Prediction prediction;
  // The first guess saves copying a few large records, and the second corrects it.
  size_t bytes_done = 0, next_guess = std::min<size_t>(source.bytes / 8, 64 << 10);
  for (size_t row = 0; (row = parse_groups(source, row, prediction, bytes_done)) < source.rows;
       ++row) {
    if (bytes_done > next_guess) {
      extrapolate(bytes_done, source.bytes, parsed.columns);
      next_guess = bytes_done > source.bytes / 8 ? SIZE_MAX : source.bytes / 8;
    }
    const Bytes frame = source.frame(row);
    bytes_done += frame.size();
    const bool is_parsed = (source.is_fleeting ? is_framed(frame) : is_intact(frame)) &&
                           parse_predicted(payload_of(frame), source.rows - row, prediction, slots,
                                           parsed.columns.data());
    for (auto& [values, size] : saved) {
      for (; size < values->size(); size += sizeof(Bytes)) {
        Bytes& string = *reinterpret_cast<Bytes*>(values->data() + size);
        string = source.keep(row, string);
      }
    }
    if (!is_parsed || (source.is_fleeting && !source.finish(frame))) {
      parsed.bad_rows.push_back(static_cast<int64_t>(row));
    }
  }
  prediction.pattern.pause();
  if (parsed.bad_rows.empty()) join_stacks(specs_, parsed);
  return parsed;
}

}  // namespace tfs
