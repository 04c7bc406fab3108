// `ColumnParser` and `records`, which parse Examples. interface.py documents them.
#include <pybind11/stl.h>

#include <functional>

#include "column_objects.h"
#include "columns.h"
#include "range_tables.h"
#include "records.h"

namespace tfs::python {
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

}  // namespace

void bind_parser(py::module_& module) {
  module.def("records", records);
  py::class_<Parser>(module, "ColumnParser")
      .def(py::init(&make_parser), py::arg("columns"), py::arg("exhaustive") = false,
           py::arg("joins_strings") = false)
      .def("parse", parse_memory)
      .def("parse_files", parse_files, py::arg("ranges"), py::arg("paths") = py::tuple(),
           py::arg("bounds") = py::none(), py::arg("room") = py::none());
}

}  // namespace tfs::python
