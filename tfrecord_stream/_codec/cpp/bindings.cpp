// The module `_native`. It only converts and releases the GIL; interface.py documents the functions.
#include <pybind11/stl.h>

#include <functional>

#include "bytes_objects.h"
#include "column_objects.h"
#include "columns.h"
#include "convert.h"
#include "cpu.h"
#include "crc32c.h"
#include "framing.h"
#include "offsets.h"
#include "packing.h"
#include "permutation.h"
#include "prefetch.h"
#include "ranges.h"
#include "records.h"
#include "transpose.h"

namespace tfs::python {

void bind_encoder(py::module_& module);
void bind_skimmer(py::module_& module);
void bind_tensors(py::module_& module);
void bind_walker(py::module_& module);

namespace {

struct Parser {
  ColumnParser core;
  bool joins_strings;
  BytesPool pool;
};

Parser make_parser(const py::iterable& columns, bool is_exhaustive, bool joins_strings) {
  std::vector<ColumnSpec> specs;
  for (const py::handle column : columns) {
    const auto type = column.attr("type").cast<std::string>();
    const bool is_stacked = column.attr("stacked").cast<bool>();
    // A stack holds its vocabulary once.
    const auto ids = is_stacked && !specs.empty() ? specs.back().ids : make_ids(column.attr("ids"));
    specs.push_back({column.attr("key").cast<std::string>(),
                     type == "int" ? kInt : type == "float" ? kFloat : kBytes,
                     column.attr("sequence").cast<bool>(), column.attr("joined").cast<bool>(),
                     column.attr("variable").cast<bool>(), column.attr("width").cast<size_t>(),
                     column.attr("fallback").cast<std::optional<std::string>>(),
                     ids, column.attr("nullable").cast<bool>(), is_stacked});
  }
  return {ColumnParser(std::move(specs), is_exhaustive), joins_strings, {}};
}

bool lie_end_to_end(const Values& strings, const uint8_t* start) {
  for (size_t at = 0; start && at < strings.size(); at += sizeof(Bytes)) {
    const auto string = load<Bytes>(strings.data() + at);
    start = string.begin == start ? string.end : nullptr;
  }
  return start && strings.size();
}

py::object column_values(const ColumnSpec& spec, Values& values, BytesMaker& maker) {
  if (spec.is_joined) return take_array<uint8_t>(values);
  if (spec.kind_of_values() == kInt) return take_array<int64_t>(values);
  if (spec.kind == kFloat) return take_array<float>(values);
  return maker.list(reinterpret_cast<const Bytes*>(values.data()), values.size() / sizeof(Bytes));
}

template <typename Source>
py::tuple parse_columns(const Parser& own, Source& source, BytesMaker& maker,
                        const py::object& room = py::none()) {
  const ColumnParser& parser = own.core;
  std::vector<std::optional<std::pair<Values, Values>>> joined(parser.specs().size());
  const uint8_t* const room_start = room.is_none() ? nullptr : View(room).data();
  std::optional<size_t> in_room;
  ParsedColumns parsed = [&] {
    const WithoutGil released;
    ParsedColumns found = parser.parse(source);
    for (size_t index = 0; found.bad_rows.empty() && index < joined.size(); ++index) {
      const Values& values = found.columns[index].values;
      if (!parser.specs()[index].holds_strings() || parser.specs()[index].is_stacked) continue;
      if (lie_end_to_end(values, room_start)) {
        joined[*(in_room = index)].emplace(Values(), offsets_of_strings(values));
      } else if (own.joins_strings || !are_long(values)) {
        joined[index].emplace(join_strings(values));
      }
    }
    return found;
  }();
  py::list columns;
  for (size_t index = 0; parsed.bad_rows.empty() && index < parsed.columns.size(); ++index) {
    const ColumnSpec& spec = parser.specs()[index];
    if (spec.is_stacked) continue;
    Column& column = parsed.columns[index];
    py::object value_bounds = py::none(), step_bounds = py::none(), absent = py::none();
    if (spec.is_variable) value_bounds = take_array<int64_t>(column.value_bounds);
    if (spec.is_sequence) step_bounds = take_array<int64_t>(column.step_bounds);
    if (spec.is_nullable) {
      absent = py::make_tuple(take_array<int64_t>(column.absent_cells),
                              take_array<int64_t>(column.absent_lists));
    }
    py::object values;
    if (auto& strings = joined[index]) {
      const py::object buffer = in_room == index ? room : take_array<uint8_t>(strings->first);
      values = py::make_tuple(buffer, take_array<int64_t>(strings->second));
    } else {
      values = column_values(spec, column.values, maker);
    }
    columns.append(py::make_tuple(values, value_bounds, step_bounds, absent));
  }
  maker.finish();
  return py::make_tuple(columns, parsed.bad_rows);
}

py::tuple parse_memory(Parser& parser, const py::list& buffers, const Table& table) {
  const Frames frames(buffers, table);
  BytesMaker maker(&parser.pool);
  return parse_columns(parser, frames.all, maker);
}

// From rows that start with a descriptor or the index of a path, an offset and a size.
std::vector<Range> ranges_in(const Table& table, int columns, const std::vector<std::string>& paths) {
  if (table.ndim() != 2 || table.shape(1) != columns) {
    throw py::value_error("a table needs " + std::to_string(columns) + " columns");
  }
  const auto cells = table.unchecked<2>();
  std::vector<Range> ranges;
  for (py::ssize_t row = 0; row < cells.shape(0); ++row) {
    if (cells(row, 2) < 0) throw py::index_error("a range has a negative size");
    ranges.push_back({static_cast<int>(cells(row, 0)), cells(row, 1), cells(row, 2), nullptr,
                      paths.empty() ? nullptr : &paths.at(cells(row, 0))});
  }
  return ranges;
}

py::tuple parse_files(Parser& parser, const Table& table, const std::vector<std::string>& paths,
                      const std::optional<Table>& bounds, const py::object& room) {
  std::optional<View> view;
  if (!room.is_none()) view.emplace(room, PyBUF_WRITABLE);
  std::vector<Range> ranges = ranges_in(table, 3, paths);
  const std::vector<ColumnSpec>& specs = parser.core.specs();
  const bool has_strings =
      std::any_of(specs.begin(), specs.end(), std::mem_fn(&ColumnSpec::holds_strings));
  BytesMaker maker(&parser.pool);
  size_t bytes = 0;
  for (const Range& range : ranges) bytes += range.size;
  const bool has_many_strings = maker.stock_up(bytes) > bytes / 2;
  std::vector<FileFrames::Frame> places;
  for (py::ssize_t row = 0; row < (bounds ? bounds->size() - 1 : table.shape(0)); ++row) {
    const size_t first = bounds ? bounds->at(row) : row, end = bounds ? bounds->at(row + 1) : row + 1;
    size_t size = 0;
    for (size_t index = first; index < end; ++index) size += ranges.at(index).size;
    const bool is_long = has_strings && !has_many_strings && !view && size >= BytesMaker::kLong;
    places.push_back({first, end, size, is_long ? maker.home(size) : nullptr});
  }
  FileFrames frames(std::move(ranges), std::move(places), view ? view->data() : nullptr,
                    [&](size_t size) { return maker.from_stock(size); });
  if (view) view->part(0, frames.bytes);
  const py::tuple parsed = parse_columns(parser, frames, maker, room);
  maker.note_asked(bytes);
  return parsed;
}

py::object cell_values(const ParsedRecords& parsed, size_t index, BytesMaker& maker) {
  const ParsedRecords::Cell& cell = parsed.cells[index];
  const uint8_t* data = parsed.values.data() + cell.begin;
  const size_t size = cell.end - cell.begin;
  if (cell.kind == kInt) return copy_array<int64_t>(data, size);
  if (cell.kind == kFloat) return copy_array<float>(data, size);
  if (cell.kind == kNone) return py::none();
  return maker.list(reinterpret_cast<const Bytes*>(data), size / sizeof(Bytes));
}

py::tuple records(const py::list& buffers, const Table& table,
                  const std::optional<std::vector<std::string>>& names) {
  const Frames frames(buffers, table);
  const ParsedRecords parsed = [&] {
    const WithoutGil released;
    return parse_records(frames.all, names ? std::optional<KeyTable>(*names) : std::nullopt);
  }();
  py::list rows;
  if (!parsed.bad_rows.empty()) return py::make_tuple(rows, parsed.bad_rows);
  BytesMaker maker;
  size_t next_entry = 0, next_cell = 0;
  for (const size_t entries_end : parsed.entries_ends) {
    py::dict features, lists;
    while (next_entry < entries_end) {
      const ParsedRecords::Entry& entry = parsed.entries[next_entry++];
      const py::str key(reinterpret_cast<const char*>(entry.key.begin), entry.key.size());
      if (entry.is_list) {
        py::list steps;
        while (next_cell < entry.cells_end) steps.append(cell_values(parsed, next_cell++, maker));
        lists[key] = steps;
      } else {
        features[key] = cell_values(parsed, next_cell++, maker);
      }
    }
    rows.append(py::make_tuple(features, lists));
  }
  maker.finish();
  return py::make_tuple(rows, parsed.bad_rows);
}

std::vector<int64_t> find_bad_frames(const std::vector<Bytes>& frames) {
  const WithoutGil released;
  std::vector<int64_t> bad_rows;
  for (size_t row = 0; row < frames.size(); ++row) {
    if (row + 3 < frames.size()) coming.expect(frames[row + 3]);
    if (!is_intact(frames[row])) bad_rows.push_back(static_cast<int64_t>(row));
  }
  return bad_rows;
}

py::tuple payloads(const py::list& buffers, const Table& table) {
  Frames frames(buffers, table);
  const std::vector<int64_t> bad_rows = find_bad_frames(frames.all);
  if (!bad_rows.empty()) frames.all.clear();
  for (Bytes& frame : frames.all) frame = payload_of(frame);
  BytesMaker maker;
  const py::list made = maker.list(frames.all.data(), frames.all.size());
  maker.finish();
  return py::make_tuple(made, bad_rows);
}

py::list strings_in(const py::object& buffer, const Table& sizes) {
  static auto* const pool = new BytesPool;  // It must not be freed after the interpreter.
  const View view(buffer);
  std::vector<Bytes> strings;
  strings.reserve(sizes.size());
  const int64_t* const size = sizes.data();
  for (int64_t index = 0, start = 0, count = sizes.size(); index < count; start += size[index++]) {
    strings.push_back(view.part(start, size[index]));
  }
  BytesMaker maker(pool);
  const py::list made = maker.list(strings.data(), strings.size());
  maker.finish();
  return made;
}

void join_into(const py::object& buffer, const py::list& parts) {
  const View target(buffer, PyBUF_WRITABLE);
  std::deque<View> views;
  int64_t size = 0;
  for (const py::handle part : parts) size += views.emplace_back(part).bytes().size();
  uint8_t* at = target.data();
  const WithoutGil released(target.part(0, size).size() >= kWorthReleasing);
  for (const View& view : views) {
    bulk_copy(at, view.bytes());
    at += view.bytes().size();
  }
}

// The fourth column is the start in `view`.
std::vector<Range> ranges_into(const View& view, const Table& table,
                               const std::vector<std::string>& paths) {
  std::vector<Range> ranges = ranges_in(table, 4, paths);
  for (size_t row = 0; row < ranges.size(); ++row) {
    view.part(table.at(row, 3), ranges[row].size);
    ranges[row].into = view.data() + table.at(row, 3);
  }
  return ranges;
}

int64_t read_into(const py::object& buffer, const Table& table,
                  const std::vector<std::string>& paths) {
  const View view(buffer, PyBUF_WRITABLE);
  const std::vector<Range> ranges = ranges_into(view, table, paths);
  const WithoutGil released;
  return read_ranges(ranges);
}

bool read_pages_into(const py::object& buffer, const Table& table,
                     const std::vector<std::string>& paths, const Table& sizes, int64_t page_size) {
  if (page_size < 1) throw py::value_error("a page needs a size");
  const View view(buffer, PyBUF_WRITABLE);
  std::vector<PagedRange> ranges;
  for (const Range& range : ranges_into(view, table, paths)) {
    const int64_t block_size = sizes.at(range.handle);
    if (range.offset < 0 || range.size > block_size - range.offset) {
      throw py::index_error("a range lies outside its block");
    }
    ranges.push_back({range, block_size});
  }
  const WithoutGil released;
  return read_pages(ranges, page_size);
}

py::object look_up_offsets(const std::vector<std::string>& paths, const Table& table) {
  if (table.ndim() != 2 || table.shape(1) != 5) throw py::value_error("a table needs 5 columns");
  const auto cells = table.unchecked<2>();
  std::vector<Lookup> lookups;
  for (py::ssize_t row = 0; row < cells.shape(0); ++row) {
    if (cells(row, 2) < 0) return py::none();
    lookups.push_back({cells(row, 0), cells(row, 1), cells(row, 2), cells(row, 3), cells(row, 4)});
  }
  const std::optional<std::vector<int64_t>> offsets = [&] {
    const WithoutGil released;
    return read_offsets(paths, lookups);
  }();
  if (!offsets) return py::none();
  return py::array_t<int64_t>(offsets->size(), offsets->data());
}

py::array concatenate_spans(const py::list& buffers, const Table& table) {
  const Frames spans(buffers, table);
  Values joined = [&] {
    const WithoutGil released;
    return concatenate(spans.all);
  }();
  return take_array<uint8_t>(joined);
}

py::array tabulate_frames(const std::vector<Table>& bounds, const Table& facts) {
  py::ssize_t rows = 0;
  for (const Table& each : bounds) {
    if (!each.size()) throw py::value_error("a run has no bounds");
    rows += each.size() - 1;
  }
  if (static_cast<size_t>(facts.size()) != 6 * bounds.size()) {
    throw py::value_error("each run needs 6 facts");
  }
  Values table;
  {
    const WithoutGil released(rows >= kRowsWorthReleasing);
    table.room<int64_t>(6 * rows);
    for (size_t run = 0; run < bounds.size(); ++run) {
      tabulate(bounds[run].data(), bounds[run].size() - 1, facts.data() + 6 * run, table);
    }
  }
  return take_array<int64_t>(table).reshape({rows, py::ssize_t{6}});
}

std::vector<int64_t> checked_counts(const Table& counts) {
  std::vector<int64_t> copied(counts.data(), counts.data() + counts.size());
  const auto is_bad = [](int64_t count) { return count < 0 || count > INT32_MAX; };
  if (std::any_of(copied.begin(), copied.end(), is_bad)) throw py::value_error("a count is invalid");
  return copied;
}

py::tuple pack_rows(const py::list& buffers, const Table& table, const Table& bounds,
                    const Table& rows, int32_t length, const py::bytes& fills, bool with_ids) {
  const View filling(fills);
  const int64_t width = filling.bytes().size() / 2;
  if (table.ndim() != 2 || table.shape(1) != 4 || width < 1 || length < 1) {
    throw py::value_error("packing needs 4 columns, a length, a separator and a pad");
  }
  Views views(buffers);
  std::vector<Segment> segments;
  for (py::ssize_t index = 0; index < rows.size(); ++index) {
    const int64_t row = rows.at(index);
    int64_t room = length;
    for (int64_t at = bounds.at(row), end = bounds.at(row + 1); at < end; ++at) {
      const int64_t* cells = table.data(at, 0);
      const int64_t start = cells[1], values = cells[2], size = cells[3];
      if (values < 0 || size < values || size > room || start < 0 || start > INT64_MAX / width) {
        throw py::value_error("a segment does not fit");
      }
      const Bytes part = views[cells[0]].part(start * width, values * width);
      segments.push_back({part, static_cast<size_t>(size - values), 0});
      room -= size;
    }
    if (room == length) throw py::value_error("a row is empty");
    segments.back().padding = room;
  }
  auto [values, ids] = [&] {
    const WithoutGil released;
    Values packed = pack(segments, filling.part(0, width), filling.part(width, width));
    return std::pair(std::move(packed),
                     with_ids ? pack_ids(segments, width, length) : std::pair<Values, Values>());
  }();
  return py::make_tuple(take_array<uint8_t>(values), take_array<int64_t>(ids.first),
                        take_array<int64_t>(ids.second));
}

py::array best_fit_bins(const Table& lengths, int32_t capacity) {
  const std::vector<int64_t> checked = checked_counts(lengths);
  const std::vector<int64_t> bins = [&] {
    const WithoutGil released;
    return best_fit(checked, capacity);
  }();
  return py::array_t<int64_t>(bins.size(), bins.data());
}

// These calls only scan their bytes, which for fewer takes less time than getting the GIL back.
constexpr size_t kLongScan = 256 << 10;

template <typename Work>
auto on_bytes(const py::object& data, Work work) {
  const View view(data);
  const WithoutGil released(view.bytes().size() >= kLongScan);
  return work(view.bytes());
}

}  // namespace
}  // namespace tfs::python

PYBIND11_MODULE(_native, module) {
  using namespace tfs;
  using namespace tfs::python;
  module.def("allow_vector_instructions", [](bool allow) { cpu::allow_vector = allow; });
  module.def("allow_wide_vectors", [](bool allow) { cpu::allow_wide = allow; });
  module.def("permutation", [](uint64_t key, uint32_t size) {
    Values numbers = [&] {
      const WithoutGil released(size >= kRowsWorthReleasing);
      return permutation(key, size);
    }();
    return take_array<int64_t>(numbers);
  });
  module.def("masked_crc", [](const py::object& data) { return on_bytes(data, masked_crc); });
  module.def("split_frames", [](const py::object& data) {
    const std::vector<int64_t> bounds = on_bytes(data, split_frames);
    return copy_array<int64_t>(bounds.data(), bounds.size() * sizeof(int64_t));
  });
  module.def("tabulate", tabulate_frames);
  module.def("find_header", [](const py::object& data, size_t start) {
    return on_bytes(data, [&](Bytes bytes) { return find_header(bytes, start); });
  });
  module.def("bad_frames", [](const py::list& buffers, const Table& table) {
    return find_bad_frames(Frames(buffers, table).all);
  });
  module.def("checksums", [](const py::object& data, size_t page) {
    if (!page) throw py::value_error("a page needs a size");
    const auto sums = on_bytes(data, [&](Bytes bytes) {
      std::vector<uint32_t> found;
      for (size_t at = 0; at < bytes.size(); at += page) {
        found.push_back(
            masked_crc({bytes.begin + at, bytes.begin + std::min(at + page, bytes.size())}));
      }
      return found;
    });
    return py::array_t<uint32_t>(sums.size(), sums.data());
  });
  module.def("payloads", payloads);
  module.def("records", records);
  module.def("allocate", [](size_t size) {
    Values values;
    values.room<uint8_t>(size);
    values.grow(size);
    return take_array<uint8_t>(values);
  });
  module.def("grow_kept_memory", memory::grow_limits);
  module.def("read_into", read_into, py::arg("buffer"), py::arg("ranges"),
             py::arg("paths") = py::tuple());
  module.def("read_pages", read_pages_into);
  module.def("statuses", [](const std::vector<FileHandle>& files) {
    const WithoutGil released;
    std::vector<std::optional<std::array<int64_t, 3>>> found(files.size());
    for (size_t index = 0; index < files.size(); ++index) {
      if (!read_status(files[index], found[index].emplace().data())) found[index].reset();
    }
    return found;
  });
  module.def("mark_lines", [](const py::object& text, int64_t every, int64_t lines) {
    if (every < 1 || lines < 0) throw py::value_error("a number of lines is invalid");
    const auto marks = on_bytes(text, [&](Bytes bytes) { return mark_lines(bytes, every, lines); });
    return py::make_tuple(py::array_t<int64_t>(marks.size(), marks.data()), lines);
  });
  module.def("read_offsets", look_up_offsets);
  module.def("strings", strings_in);
  module.def("join_into", join_into);
  module.def("concatenate", concatenate_spans);
  module.def("pack", pack_rows);
  module.def("to_records", to_records);
  module.def("to_columns", to_columns);
  module.def("best_fit", best_fit_bins);
  bind_encoder(module);
  bind_skimmer(module);
  bind_tensors(module);
  bind_walker(module);
  py::class_<Parser>(module, "ColumnParser")
      .def(py::init(&make_parser), py::arg("columns"), py::arg("exhaustive") = false,
           py::arg("joins_strings") = false)
      .def("parse", parse_memory)
      .def("parse_files", parse_files, py::arg("ranges"), py::arg("paths") = py::tuple(),
           py::arg("bounds") = py::none(), py::arg("room") = py::none());
}
