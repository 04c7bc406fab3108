// The functions that read files. interface.py documents them.
#include <pybind11/stl.h>

#include <array>

#include "offsets.h"
#include "range_tables.h"

namespace tfs::python {
namespace {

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

}  // namespace

void bind_reads(py::module_& module) {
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
  module.def("read_offsets", look_up_offsets);
}

}  // namespace tfs::python
