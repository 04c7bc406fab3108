// Ranges of files, as Python passes them.
#pragma once

#include "convert.h"
#include "ranges.h"

namespace tfs::python {

// From rows that start with a descriptor or the index of a path, an offset and a size.
inline std::vector<Range> ranges_in(const Table& table, int columns,
                                    const std::vector<std::string>& paths) {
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

}  // namespace tfs::python
