// `Skimmer`, which exists only here. skimmer.py documents it.
#include "convert.h"
#include "skimmer.h"

namespace tfs::python {
namespace {

py::bytes bytes_of(const std::vector<uint8_t>& data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

py::list feed(Skimmer& skimmer, py::handle input) {
  const View view(input);
  const std::vector<Spot> spots = [&] {
    const WithoutGil released;
    return skimmer.feed(view.bytes());
  }();
  py::list found;
  for (const Spot& spot : spots) {
    found.append(
        py::make_tuple(spot.bit, spot.offset, bytes_of(spot.header), spot.header_bits, bytes_of(spot.is_needed)));
  }
  return found;
}

}  // namespace

void bind_skimmer(py::module_& module) {
  py::class_<Skimmer>(module, "Skimmer")
      .def(py::init([](bool is_gzip, int64_t spacing) {
        if (spacing < 1) throw py::value_error("the spacing must be positive");
        return new Skimmer(is_gzip, spacing);
      }))
      .def("feed", feed)
      .def("settled", &Skimmer::settled);
}

}  // namespace tfs::python
