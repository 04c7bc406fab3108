// Converts arguments and releases the GIL. The functions are described in _native.pyi.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../../_codec/cpp/cpu.h"
#include "../../_codec/cpp/without_gil.h"
#include "decoder.h"

namespace py = pybind11;

namespace tfs::vision {
namespace {

template <typename Value>
using Array = py::array_t<Value, py::array::c_style>;
// Each element holds a reference, so the bytes stay alive without the GIL.
using Jpegs = std::vector<std::optional<py::bytes>>;
using Causes = std::map<size_t, std::string>;

template <typename Work>
Causes for_each_jpeg(const Jpegs& jpegs, Work work) {
  std::vector<std::pair<size_t, std::string_view>> rows;
  for (size_t row = 0; row < jpegs.size(); ++row) {
    if (jpegs[row]) rows.emplace_back(row, static_cast<std::string_view>(*jpegs[row]));
  }
  Causes causes;
  const python::WithoutGil released;
  for (const auto& [row, view] : rows) {
    try {
      work(row, Bytes{reinterpret_cast<const uint8_t*>(view.data()), view.size()});
    } catch (const BrokenImage& broken) {
      causes[row] = broken.what();
    }
  }
  return causes;
}

void require_shape(const py::array& array, const std::vector<size_t>& shape) {
  if (std::vector<size_t>(array.shape(), array.shape() + array.ndim()) != shape) {
    throw std::invalid_argument("an array has the wrong shape");
  }
}

Causes measure(const Jpegs& jpegs, Array<int64_t> sizes) {
  require_shape(sizes, {jpegs.size(), 2});
  auto out = sizes.mutable_unchecked<2>();
  return for_each_jpeg(jpegs, [&](size_t row, Bytes jpeg) {
    const Size size = jpeg_size(jpeg);
    out(row, 0) = size.height;
    out(row, 1) = size.width;
  });
}

Interpolation interpolation_named(const std::string& name) {
  if (name == "bilinear") return Interpolation::kBilinear;
  if (name == "bicubic") return Interpolation::kBicubic;
  if (name == "lanczos") return Interpolation::kLanczos;
  throw std::invalid_argument("there is no such interpolation");
}

Causes decode(const Jpegs& jpegs, const Array<int64_t>& axes, const Array<bool>& flips,
              Array<uint8_t> pixels, bool tuned, const std::string& interpolation, bool hook) {
  const size_t height = pixels.shape(1);
  const size_t width = pixels.shape(2);
  require_shape(axes, {jpegs.size(), 2, 4});
  require_shape(flips, {jpegs.size()});
  require_shape(pixels, {jpegs.size(), height, width, kChannels});
  const auto numbers = axes.unchecked<3>();
  const bool* const flipped = flips.data();
  uint8_t* const out = pixels.mutable_data();
  Decoder decoder({static_cast<int>(height), static_cast<int>(width)},
                  interpolation_named(interpolation), tuned, hook);
  return for_each_jpeg(jpegs, [&](size_t row, Bytes jpeg) {
    const auto axis = [&](int index) {
      return Axis{numbers(row, index, 0), numbers(row, index, 1), numbers(row, index, 2),
                  numbers(row, index, 3)};
    };
    decoder.decode(jpeg, {axis(0), axis(1), flipped[row]}, out + row * height * width * kChannels);
  });
}

}  // namespace
}  // namespace tfs::vision

PYBIND11_MODULE(_native, module) {
  module.def("measure", &tfs::vision::measure, py::arg("jpegs"), py::arg("sizes").noconvert());
  module.def("decode", &tfs::vision::decode, py::arg("jpegs"), py::arg("axes"), py::arg("flips"),
             py::arg("pixels").noconvert(), py::arg("tuned") = true,
             py::arg("interpolation") = "bilinear", py::arg("hook") = true);
  module.def("allow_wide_vectors", [](bool allow) { tfs::cpu::allow_wide = allow; });
  module.attr("LIBJPEG_VERSION") = tfs::vision::libjpeg().version;
  module.attr("LIBJPEG_HAS_SIMD") = tfs::vision::libjpeg().has_simd;
}
