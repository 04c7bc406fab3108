// Turns columns into one dict for each record, and back. Everything here needs the GIL.
#pragma once

#include "convert.h"

namespace tfs::python {

py::list to_records(const py::dict& columns);

py::object to_columns(const py::list& records);

}  // namespace tfs::python
