#include "transpose.h"

#include <cstring>

namespace tfs::python {
namespace {

// A NumPy scalar keeps its value right after the header. Bools do too, but there are only two.
uint8_t* value_in(PyObject* scalar) { return reinterpret_cast<uint8_t*>(scalar) + sizeof(PyObject); }

bool is_plain_number(const py::dtype& dtype, const char* kinds = "iuf") {
  const bool is_native = dtype.byteorder() == '=' || dtype.byteorder() == '|';
  return std::strchr(kinds, dtype.kind()) && dtype.itemsize() <= 8 && is_native;
}

bool is_plain_array(const py::array& array) {
  return (array.flags() & py::array::c_style) && is_plain_number(array.dtype(), "biuf");
}

void copy_value(void* to, const void* from, size_t size) {
  // Known sizes compile to single moves.
  size == 8 ? std::memcpy(to, from, 8) : size == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, size);
}

py::object checked(PyObject* made) {
  if (!made) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(made);
}

// Gives the rows of one column.
class RowMaker {
 public:
  explicit RowMaker(py::handle column) : column_(column) {
    if (!py::isinstance<py::array>(column)) return;
    const auto array = py::reinterpret_borrow<py::array>(column);
    dtype_ = array.dtype();
    shape_.assign(array.shape() + 1, array.shape() + array.ndim());
    if (!is_plain_array(array) || (shape_.empty() && dtype_.kind() == 'b')) return;
    data_ = static_cast<const uint8_t*>(array.data());
    size_ = array.shape(0) ? array.nbytes() / array.shape(0) : 0;
    type_ = reinterpret_cast<PyTypeObject*>(dtype_.attr("type").ptr());
  }

  py::object operator()(py::ssize_t row) const {
    if (!data_) {
      const py::object value = checked(PySequence_GetItem(column_.ptr(), row));
      return shape_.empty() ? value : value.attr("copy")("K");
    }
    if (shape_.empty()) {
      py::object scalar = checked(type_->tp_alloc(type_, 0));
      copy_value(value_in(scalar.ptr()), data_ + row * size_, size_);
      return scalar;
    }
    py::array copy(dtype_, shape_);
    std::memcpy(copy.mutable_data(), data_ + row * size_, size_);
    return std::move(copy);
  }

 private:
  py::handle column_;
  py::dtype dtype_;
  std::vector<py::ssize_t> shape_;
  const uint8_t* data_ = nullptr;
  size_t size_ = 0;
  PyTypeObject* type_ = nullptr;
};

bool has_layout_of(const py::array& first, PyObject* value) {
  const auto array = py::reinterpret_borrow<py::array>(value);
  const py::dtype dtype = array.dtype();
  return (array.flags() & py::array::c_style) && array.ndim() == first.ndim() &&
         std::equal(first.shape(), first.shape() + first.ndim(), array.shape()) &&
         (dtype.is(first.dtype()) || dtype.equal(first.dtype()));
}

// One array if the values are alike, and otherwise a list.
py::object stack(const py::object* values, size_t rows, py::handle generic, py::handle ndarray) {
  PyTypeObject* const type = Py_TYPE(values[0].ptr());
  const auto all = [&](auto test) { return std::all_of(values, values + rows, test); };
  const bool has_one_type = all([&](const py::object& each) { return Py_TYPE(each.ptr()) == type; });
  if (has_one_type && py::isinstance(values[0], generic)) {
    if (const py::dtype dtype = values[0].attr("dtype"); is_plain_number(dtype)) {
      py::array column(dtype, std::vector<py::ssize_t>{static_cast<py::ssize_t>(rows)});
      auto* at = static_cast<uint8_t*>(column.mutable_data());
      for (size_t row = 0, size = dtype.itemsize(); row < rows; ++row, at += size) {
        copy_value(at, value_in(values[row].ptr()), size);
      }
      return std::move(column);
    }
  } else if (has_one_type && reinterpret_cast<PyObject*>(type) == ndarray.ptr()) {
    const py::array first = values[0];
    if (is_plain_array(first) && all([&](const py::object& each) { return has_layout_of(first, each.ptr()); })) {
      const size_t size = first.nbytes();
      Values joined;
      joined.room<uint8_t>(rows * size);
      for (size_t row = 0; row < rows; ++row) {
        const auto* data = static_cast<const uint8_t*>(py::reinterpret_borrow<py::array>(values[row]).data());
        joined.append({data, data + size});
      }
      std::vector<py::ssize_t> shape(first.shape(), first.shape() + first.ndim());
      shape.insert(shape.begin(), rows);
      void* data = joined.release();
      return py::array(first.dtype(), shape, data, py::capsule(data, memory::release));
    }
  }
  py::list column(rows);
  for (size_t row = 0; row < rows; ++row) column[row] = values[row];
  return std::move(column);
}

}  // namespace

py::list to_records(const py::dict& columns) {
  std::vector<std::pair<py::handle, RowMaker>> makers;
  const size_t rows = columns.empty() ? 0 : py::len(columns.begin()->second);
  // Copying a dict that has the keys already saves growing each one.
  py::dict blank;
  for (const auto& [name, column] : columns) {
    if (py::len(column) != rows) throw py::value_error("the columns differ in length");
    makers.emplace_back(name, RowMaker(column));
    blank[name] = py::none();
  }
  py::list records(rows);
  for (size_t row = 0; row < rows; ++row) {
    py::object record = checked(PyDict_Copy(blank.ptr()));
    for (const auto& [name, make] : makers) {
      if (PyDict_SetItem(record.ptr(), name.ptr(), make(row).ptr())) throw py::error_already_set();
    }
    PyList_SET_ITEM(records.ptr(), row, record.release().ptr());
  }
  return records;
}

py::object to_columns(const py::list& records) {
  const size_t rows = records.size();
  if (!rows || !PyDict_Check(PyList_GET_ITEM(records.ptr(), 0))) return py::none();
  std::vector<py::object> names;
  for (const auto& entry : py::dict(records[0])) names.push_back(py::reinterpret_borrow<py::object>(entry.first));
  std::vector<py::object> values(names.size() * rows);
  for (size_t row = 0; row < rows; ++row) {
    const py::object record = records[row];
    if (!PyDict_Check(record.ptr())) return py::none();
    py::ssize_t place = 0;
    for (size_t column = 0; column < names.size(); ++column) {
      PyObject *name = nullptr, *value = nullptr;
      // The keys mostly come in the same order, which saves looking them up.
      if (!PyDict_Next(record.ptr(), &place, &name, &value) || name != names[column].ptr()) {
        value = PyDict_GetItemWithError(record.ptr(), names[column].ptr());
        if (PyErr_Occurred()) throw py::error_already_set();
        if (!value) return py::none();
      }
      values[column * rows + row] = py::reinterpret_borrow<py::object>(value);
    }
  }
  const py::module_ numpy = py::module_::import("numpy");
  const py::object generic = numpy.attr("generic"), ndarray = numpy.attr("ndarray");
  py::dict columns;
  for (size_t column = 0; column < names.size(); ++column) {
    columns[names[column]] = stack(&values[column * rows], rows, generic, ndarray);
  }
  return std::move(columns);
}

}  // namespace tfs::python
