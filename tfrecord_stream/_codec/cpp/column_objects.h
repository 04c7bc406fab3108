// What the bindings of the Example parser and of the walker share.
#pragma once

#include <pybind11/stl.h>

#include "bytes_objects.h"
#include "ids.h"

namespace tfs::python {

inline std::shared_ptr<const Ids> make_ids(const py::object& ids) {
  if (ids.is_none()) return nullptr;
  return std::make_shared<Ids>(ids.attr("vocabulary").cast<std::vector<std::string>>(),
                               ids.attr("buckets").cast<uint64_t>(),
                               ids.attr("unknown").cast<std::optional<int64_t>>());
}

// Long strings become objects at once. A buffer in between would cost more than the objects do.
inline bool are_long(const Values& strings) {
  const auto* const first = reinterpret_cast<const Bytes*>(strings.data());
  const size_t count = strings.size() / sizeof(Bytes);
  size_t bytes = 0;
  for (size_t index = 0; index < count; ++index) bytes += first[index].size();
  return bytes > count * BytesMaker::kLong;
}

}  // namespace tfs::python
