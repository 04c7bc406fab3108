// The functions of `_native` that the order uses. interface.py documents them.
#include <pybind11/stl.h>

#include "convert.h"
#include "locate.h"
#include "permutation.h"
#include "sampler.h"

namespace tfs::python {
namespace {

py::array permuted(uint64_t key, uint32_t size) {
  Values numbers = [&] {
    const WithoutGil released(size >= kRowsWorthReleasing);
    return permutation(key, size);
  }();
  return take_array<int64_t>(numbers);
}

LaneSpec lane_spec(const py::object& spec) {
  const auto at_least = [&](int64_t least, const char* name) {
    const auto table = spec.attr(name).cast<Table>();
    const std::vector<int64_t> values(table.data(), table.data() + table.size());
    if (values.empty() || *std::min_element(values.begin(), values.end()) < least) {
      throw py::value_error(std::string(name) + " is too small");
    }
    return values;
  };
  const LaneSpec made{at_least(kShortestPeriod, "periods"),
                      at_least(0, "sizes"),
                      at_least(1, "tracks"),
                      at_least(1, "lanes")[0],
                      at_least(1, "run")[0],
                      at_least(1, "window")[0],
                      spec.attr("is_endless").cast<bool>(),
                      spec.attr("sampler_key").cast<uint64_t>(),
                      spec.attr("window_key").cast<std::optional<uint64_t>>()};
  if (made.sizes.size() != made.periods.size() || made.tracks.size() != made.periods.size()) {
    throw py::value_error("each source needs a period, a size and tracks");
  }
  return made;
}

py::array located(const py::object& spec, const Table& lanes, const Table& places) {
  if (lanes.size() != places.size()) throw py::value_error("each place needs a lane");
  const LaneSpec checked = lane_spec(spec);
  Values found = [&] {
    const WithoutGil released;
    return locate_records(checked, lanes.data(), places.data(), places.size());
  }();
  return take_array<int64_t>(found).reshape({places.size(), py::ssize_t{3}});
}

}  // namespace

void bind_order(py::module_& module) {
  module.def("permutation", permuted);
  module.def("locate_records", located);
}

}  // namespace tfs::python
