// The encoder's part of `_native`. It only converts and releases the GIL; see encoding.py.
#include <cmath>

#include "convert.h"
#include "encoder.h"

namespace tfs::python {
namespace {

Bytes bytes_at(const char* text, Py_ssize_t size) {
  const auto* begin = reinterpret_cast<const uint8_t*>(text);
  return {begin, begin + size};
}

// Both are valid while the object lives.
Bytes text_of(py::handle text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (!data) throw py::error_already_set();
  return bytes_at(data, size);
}

Bytes bytes_in(py::handle bytes) {
  char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(bytes.ptr(), &data, &size)) throw py::error_already_set();
  return bytes_at(data, size);
}

// A contiguous array, or one of NumPy's scalars.
class Numbers {
 public:
  explicit Numbers(py::handle object) {
    if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) {
      throw py::error_already_set();
    }
  }
  Numbers(const Numbers&) = delete;
  ~Numbers() { PyBuffer_Release(&view_); }

  Bytes bytes() const { return bytes_at(static_cast<const char*>(view_.buf), view_.len); }

  Number type() const {
    const char* format = view_.format ? view_.format : "B";
    const char code = format[format[0] == '=' || format[0] == '<' || format[0] == '@'];
    const bool is_signed = code && std::strchr("bhilq", code);
    const bool is_integer = is_signed || (code && std::strchr("BHIL", code));
    const Py_ssize_t size = view_.itemsize;
    if (code == 'f' && size == 4) return Number::kFloat32;
    if (code == '?' && size == 1) return Number::kBool;
    if (is_signed && size == 8) return Number::kInt64;
    if (is_integer && size == 4) return is_signed ? Number::kInt32 : Number::kUint32;
    if (is_integer && size == 2) return is_signed ? Number::kInt16 : Number::kUint16;
    if (is_integer && size == 1) return is_signed ? Number::kInt8 : Number::kUint8;
    throw py::type_error("an array must hold float32, or integers that fit int64");
  }

 private:
  Py_buffer view_;
};

// Passes `use` the value's cell, which is valid only meanwhile.
template <typename Use>
void with_cell(py::handle value, FrameWriter& writer, Use use) {
  PyObject* const object = value.ptr();
  if (PyLong_Check(object)) {
    const int64_t number = PyLong_AsLongLong(object);
    if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
    use(writer.numbers(Number::kInt64, reinterpret_cast<const uint8_t*>(&number), 1));
  } else if (PyFloat_Check(object)) {
    const double wide = PyFloat_AS_DOUBLE(object);
    const auto number = static_cast<float>(wide);
    if (std::isinf(number) && !std::isinf(wide)) throw std::overflow_error("too large for float32");
    use(writer.numbers(Number::kFloat32, reinterpret_cast<const uint8_t*>(&number), 1));
  } else if (PyBytes_Check(object) || PyUnicode_Check(object)) {
    const Bytes string = PyBytes_Check(object) ? bytes_in(value) : text_of(value);
    use(Cell{kBytes, {}, &string, 1});
  } else if (PyList_Check(object)) {
    std::vector<Bytes> strings;
    for (const py::handle each : py::reinterpret_borrow<py::list>(value)) {
      strings.push_back(bytes_in(each));
    }
    use(Cell{kBytes, {}, strings.data(), strings.size()});
  } else if (value.is_none()) {
    use(Cell{});
  } else {
    const Numbers numbers(value);
    const Number type = numbers.type();
    use(writer.numbers(type, numbers.bytes().begin, numbers.bytes().size() / size_of(type)));
  }
}

py::bytes encode_record(const py::dict& features, const py::object& lists) {
  FrameWriter writer;
  writer.out.room<uint8_t>(2048);
  writer.begin_record();
  for (const auto& entry : features) {
    const Bytes key = text_of(entry.first);
    with_cell(entry.second, writer, [&](const Cell& cell) { writer.feature(key, cell); });
  }
  if (!lists.is_none()) {
    writer.begin_lists();
    for (const auto& entry : py::dict(lists)) {
      writer.begin_list(text_of(entry.first));
      for (const py::handle step : entry.second) {
        with_cell(step, writer, [&](const Cell& cell) { writer.step(cell); });
      }
      writer.end_list();
    }
  }
  writer.end_record();
  return {reinterpret_cast<const char*>(writer.out.data()), writer.out.size()};
}

// Keeps the arrays of its columns alive, and in place.
class BoundEncoder {
 public:
  explicit BoundEncoder(const py::iterable& columns) : core_(converted(columns)) {}

  py::tuple encode(size_t start, size_t stop) const {
    EncodedFrames encoded = [&] {
      const WithoutGil released;
      return core_.encode(start, stop);
    }();
    return py::make_tuple(take_array<uint8_t>(encoded.frames), take_array<int64_t>(encoded.bounds));
  }

 private:
  std::vector<SourceColumn> converted(const py::iterable& columns) {
    std::vector<SourceColumn> sources;
    for (const py::handle column : columns) {
      SourceColumn& source = sources.emplace_back();
      const Numbers& values = arrays_.emplace_back(column.attr("values"));
      const py::object cells = column.attr("cells");
      source.key = column.attr("key").cast<std::string>();
      source.type = values.type();
      source.values = values.bytes();
      if (py::isinstance<py::int_>(cells)) {
        source.width = cells.cast<size_t>();
      } else {
        source.cells = integers(cells);
      }
      source.strings = integers(column.attr("strings"));
      source.steps = integers(column.attr("steps"));
      source.places = integers(column.attr("places"));
    }
    return sources;
  }

  std::optional<Integers> integers(const py::object& array) {
    if (array.is_none()) return std::nullopt;
    const Numbers& numbers = arrays_.emplace_back(array);
    const Bytes bytes = numbers.bytes();
    const bool is_aligned = bytes.empty() || reinterpret_cast<uintptr_t>(bytes.begin) % 8 == 0;
    if (numbers.type() != Number::kInt64 || !is_aligned) {
      throw py::type_error("bounds and places must be aligned int64");
    }
    return Integers{reinterpret_cast<const int64_t*>(bytes.begin), bytes.size() / 8};
  }

  std::deque<Numbers> arrays_;
  ColumnEncoder core_;
};

}  // namespace

void bind_encoder(py::module_& module) {
  module.def("encode_record", encode_record);
  py::class_<BoundEncoder>(module, "ColumnEncoder")
      .def(py::init<const py::iterable&>())
      .def("encode", &BoundEncoder::encode);
}

}  // namespace tfs::python
