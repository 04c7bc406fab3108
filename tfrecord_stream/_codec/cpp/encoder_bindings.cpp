#include "convert.h"

namespace tfs::python {

void bind_encoder(py::module_&) {}

}  // namespace tfs::python
