// Converts arguments and releases the GIL. The functions are described in _native.pyi.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "../../_codec/cpp/cpu.h"
#include "../../_codec/cpp/without_gil.h"
#include "augment.h"
#include "decoder.h"

namespace py = pybind11;

namespace tfs::vision {
namespace {

template <typename Value>
using Array = py::array_t<Value, py::array::c_style>;
// Each element holds a reference, so the data stays alive without the GIL.
using Images = std::vector<py::object>;
using Causes = std::map<size_t, std::string>;

constexpr size_t kHeaderFields = 6, kEditFields = sizeof(Edit) / sizeof(double);

struct Input {
  size_t row;
  Bytes bytes;
  // Of plain pixels. An encoded image has no channels.
  Size size;
  int channels;
};

Bytes bytes_of(const py::handle& data) {
  return {reinterpret_cast<const uint8_t*>(PyBytes_AS_STRING(data.ptr())),
          static_cast<size_t>(PyBytes_GET_SIZE(data.ptr()))};
}

Input input_of(size_t row, const py::object& image) {
  if (PyBytes_Check(image.ptr())) return {row, bytes_of(image), {}, 0};
  if (Array<uint8_t>::check_(image)) {
    const auto array = py::reinterpret_borrow<Array<uint8_t>>(image);
    const auto side = [&](int axis) { return static_cast<int>(array.shape(axis)); };
    if (array.ndim() == 3 && array.shape(2) >= 1 && array.shape(2) <= kMaxChannels) {
      return {row, {array.data(), 0}, {side(0), side(1)}, side(2)};
    }
  }
  throw std::invalid_argument("an image is neither bytes nor contiguous uint8 pixels");
}

template <typename Work>
Causes for_each_image(const Images& images, Work work) {
  std::vector<Input> inputs;
  inputs.reserve(images.size());
  for (size_t row = 0; row < images.size(); ++row) {
    if (!images[row].is_none()) inputs.push_back(input_of(row, images[row]));
  }
  Causes causes;
  const python::WithoutGil released;
  for (const Input& input : inputs) {
    try {
      work(input);
    } catch (const BrokenImage& broken) {
      causes[input.row] = broken.what();
    }
  }
  return causes;
}

void require_shape(const py::array& array, const std::vector<size_t>& shape) {
  if (std::vector<size_t>(array.shape(), array.shape() + array.ndim()) != shape) {
    throw std::invalid_argument("an array has the wrong shape");
  }
}

Causes measure(const Images& images, Array<int64_t> headers) {
  require_shape(headers, {images.size(), kHeaderFields});
  int64_t* const out = headers.mutable_data();
  return for_each_image(images, [&](const Input& input) {
    const Header found = header_of(input.bytes);
    const int64_t fields[kHeaderFields] = {found.size.height, found.size.width,  found.channels,
                                           found.bits,        found.has_palette, found.has_alpha};
    std::memcpy(out + input.row * kHeaderFields, fields, sizeof fields);
  });
}

Interpolation interpolation_named(const std::string& name) {
  if (name == "bilinear") return Interpolation::kBilinear;
  if (name == "bicubic") return Interpolation::kBicubic;
  if (name == "lanczos") return Interpolation::kLanczos;
  throw std::invalid_argument("there is no such interpolation");
}

Causes decode(const Images& images, const Array<int64_t>& axes, const Array<bool>& flips,
              Array<uint8_t> pixels, bool tuned, const std::string& interpolation, bool hook,
              const std::optional<Array<double>>& edits) {
  const size_t height = pixels.shape(1);
  const size_t width = pixels.shape(2);
  const size_t channels = std::clamp<size_t>(pixels.shape(3), 1, kMaxChannels);
  require_shape(axes, {images.size(), 2, 4});
  require_shape(flips, {images.size()});
  require_shape(pixels, {images.size(), height, width, channels});
  const size_t edit_count = edits ? edits->shape(1) : 0;
  if (edits) require_shape(*edits, {images.size(), edit_count, kEditFields});
  const auto* const all_edits = reinterpret_cast<const Edit*>(edits ? edits->data() : nullptr);
  const auto numbers = axes.unchecked<3>();
  const bool* const flipped = flips.data();
  uint8_t* const batch = pixels.mutable_data();
  const Size size{static_cast<int>(height), static_cast<int>(width)};
  Decoder decoder(size, static_cast<int>(channels), interpolation_named(interpolation), tuned, hook);
  Augmenter augmenter;
  return for_each_image(images, [&](const Input& input) {
    const size_t row = input.row;
    const auto axis = [&](int index) {
      return Axis{numbers(row, index, 0), numbers(row, index, 1), numbers(row, index, 2),
                  numbers(row, index, 3)};
    };
    const Crop crop{axis(0), axis(1), flipped[row]};
    uint8_t* const out = batch + row * height * width * channels;
    if (input.channels) {
      decoder.resize({input.bytes.data, input.channels, 1}, input.size, crop, out);
    } else {
      decoder.decode(input.bytes, crop, out);
    }
    augmenter.run(out, size, static_cast<int>(channels), all_edits + row * edit_count, edit_count);
  });
}

void augment(Array<uint8_t> pixels, const Array<double>& edits) {
  const Input image = input_of(0, pixels);
  const size_t count = edits.shape(0);
  require_shape(edits, {count, kEditFields});
  uint8_t* const out = pixels.mutable_data();
  const auto* const first = reinterpret_cast<const Edit*>(edits.data());
  const python::WithoutGil released;
  Augmenter().run(out, image.size, image.channels, first, count);
}

py::array read_png(const py::bytes& png, bool as_stored) {
  const Bytes data = bytes_of(png);
  if (!is_png(data)) throw std::invalid_argument("this is no PNG");
  const PngChunks chunks(data);
  const Size size = chunks.header.size;
  PngReader reader;
  const auto row_at = [&](int row) { return as_stored ? reader.stored(row) : reader.colours(row); };
  const Pixels first = [&] {
    const python::WithoutGil released;
    reader.start(chunks);
    return row_at(0);
  }();
  py::array pixels(py::dtype(first.sample_bytes == 1 ? "u1" : ">u2"),
                   std::vector<py::ssize_t>{size.height, size.width, first.channels});
  auto* const out = static_cast<uint8_t*>(pixels.mutable_data());
  const size_t pitch = first.from(size.width).data - first.data;
  {
    const python::WithoutGil released;
    for (int row = 0; row < size.height; ++row) std::memcpy(out + pitch * row, row_at(row).data, pitch);
  }
  return pixels;
}

}  // namespace
}  // namespace tfs::vision

PYBIND11_MODULE(_native, module) {
  using namespace tfs::vision;
  py::register_local_exception<BrokenImage>(module, "BrokenImage");
  module.def("measure", &measure, py::arg("images"), py::arg("headers").noconvert());
  module.def("decode", &decode, py::arg("images"), py::arg("axes"), py::arg("flips"),
             py::arg("pixels").noconvert(), py::arg("tuned") = true,
             py::arg("interpolation") = "bilinear", py::arg("hook") = true,
             py::arg("edits") = py::none());
  module.def("augment", &augment, py::arg("pixels").noconvert(), py::arg("edits"));
  module.def("read_png", &read_png, py::arg("png"), py::arg("as_stored"));
  module.def("allow_wide_vectors", [](bool allow) { tfs::cpu::allow_wide = allow; });
  module.attr("LIBJPEG_VERSION") = libjpeg().version;
  module.attr("LIBJPEG_HAS_SIMD") = libjpeg().has_simd;
  module.attr("LIBDEFLATE_VERSION") = py::cast(libdeflate_version());
}
