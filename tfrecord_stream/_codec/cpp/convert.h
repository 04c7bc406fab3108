// Conversions between Python objects and the core's types. All of them need the GIL.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <deque>
#include <vector>

#include "values.h"
#include "without_gil.h"

namespace tfs::python {

namespace py = pybind11;

using Table = py::array_t<int64_t, py::array::c_style | py::array::forcecast>;

// Handing the GIL over costs more than work on fewer bytes than this.
constexpr size_t kWorthReleasing = 16 << 10;
// The same for work that takes a few nanoseconds for each row.
constexpr py::ssize_t kRowsWorthReleasing = 4096;

// Keeps an object's memory in place while it lives.
class View {
 public:
  explicit View(py::handle object, int flags = PyBUF_SIMPLE) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags)) throw py::error_already_set();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  uint8_t* data() const { return static_cast<uint8_t*>(view_.buf); }
  Bytes bytes() const { return {data(), data() + view_.len}; }

  Bytes part(int64_t start, int64_t size) const {
    if (start < 0 || size < 0 || start > view_.len || size > view_.len - start) {
      throw py::index_error("a range lies outside its buffer");
    }
    return {data() + start, data() + start + size};
  }

 private:
  Py_buffer view_;
};

// The views of a list of buffers, each opened when it is first asked for.
class Views {
 public:
  explicit Views(const py::list& buffers) : buffers_(buffers), opened_(buffers.size()) {}

  const View& operator[](int64_t index) {
    const View*& view = opened_.at(static_cast<size_t>(index));
    if (!view) view = &views_.emplace_back(buffers_[index]);
    return *view;
  }

 private:
  py::list buffers_;
  std::vector<const View*> opened_;
  std::deque<View> views_;
};

// The frames that a table's first three columns (buffer, start, size) point to.
class Frames {
 public:
  Frames(const py::list& buffers, const Table& table) : views_(buffers) {
    if (table.ndim() != 2 || table.shape(1) < 3) throw py::value_error("a table needs 3 columns");
    const auto cells = table.unchecked<2>();
    all.reserve(cells.shape(0));
    for (py::ssize_t row = 0; row < cells.shape(0); ++row) {
      all.push_back(views_[cells(row, 0)].part(cells(row, 1), cells(row, 2)));
    }
  }

  std::vector<Bytes> all;

 private:
  Views views_;
};

template <typename T>
py::array take_array(Values& values) {
  const size_t count = values.size() / sizeof(T);
  void* data = values.release();
  const py::capsule owner(data, memory::release);
  return py::array_t<T>(count, static_cast<T*>(data), owner);
}

template <typename T>
py::array copy_array(const void* data, size_t bytes) {
  py::array_t<T> array(bytes / sizeof(T));
  std::memcpy(array.mutable_data(), data, bytes);
  return std::move(array);
}

}  // namespace tfs::python
