// Makes tensors of the rows of arrays through DLPack's C exchange API, which needs no header or
// library of torch. interface.py documents `tensor_slicer` and `unstack`.
#include <memory>
#include <optional>

#include "convert.h"

namespace tfs::python {
namespace {

// The layouts of DLPack 1: DLManagedTensorVersioned with its DLTensor, and DLPackExchangeAPI.
struct Managed {
  uint32_t major = 1, minor = 0;
  void* context;
  void (*deleter)(Managed*);
  uint64_t flags = 0;
  void* data;
  int32_t device_type = 1, device_id = 0;  // The CPU.
  int32_t dimensions;
  uint8_t type_code, bits;
  uint16_t lanes = 1;
  int64_t *shape, *strides;
  uint64_t byte_offset = 0;
};

struct Exchange {
  uint32_t major, minor;
  void *earlier_version, *allocate, *from_object;
  int (*to_object)(Managed* tensor, void** object);
};

constexpr int kMostDimensions = 6;

// One tensor's view of an array. Only the last view to go needs the GIL.
struct Rows {
  Managed managed;
  int64_t shape[kMostDimensions], strides[kMostDimensions];
  std::shared_ptr<PyObject> array;
};

void release_array(PyObject* array) {
  if (!Py_IsInitialized()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(array);
  PyGILState_Release(state);
}

// DLPack's code for a dtype, or -1.
int type_code_of(const py::dtype& dtype) {
  if (dtype.itemsize() > 8 || (dtype.byteorder() != '=' && dtype.byteorder() != '|')) return -1;
  const char kind = dtype.kind();
  return kind == 'i' ? 0 : kind == 'u' ? 1 : kind == 'f' ? 2 : kind == 'b' ? 6 : -1;
}

// Nothing if the array is not plain enough.
std::optional<Rows> all_rows(const py::array& array) {
  const int code = type_code_of(array.dtype()), dimensions = static_cast<int>(array.ndim());
  if (code < 0 || !dimensions || dimensions > kMostDimensions || !array.size() ||
      !array.writeable() || !(array.flags() & py::array::c_style)) {
    return std::nullopt;
  }
  Rows whole{};
  whole.managed.deleter = [](Managed* managed) { delete static_cast<Rows*>(managed->context); };
  whole.managed.data = const_cast<void*>(array.data());
  whole.managed.dimensions = dimensions;
  whole.managed.type_code = static_cast<uint8_t>(code);
  whole.managed.bits = static_cast<uint8_t>(8 * array.itemsize());
  for (int64_t axis = dimensions, stride = 1; axis--; stride *= whole.shape[axis]) {
    whole.shape[axis] = array.shape(axis);
    whole.strides[axis] = stride;
  }
  whole.array.reset(array.inc_ref().ptr(), release_array);
  return whole;
}

// The tensor that is made of it owns it.
Managed* view_rows(const Rows& whole, int64_t start, int64_t stop) {
  Rows* const rows = new Rows(whole);
  Managed& managed = rows->managed;
  managed.context = rows;
  managed.data = static_cast<uint8_t*>(managed.data) + start * whole.strides[0] * (managed.bits / 8);
  managed.shape = rows->shape;
  managed.strides = rows->strides;
  rows->shape[0] = stop - start;
  return &managed;
}

// A copy of some offsets, less the first. The tensor that is made of it owns it.
Managed* from_zero(const int64_t* offsets, int64_t count) {
  struct Copy {
    Managed managed{};
    int64_t size, stride = 1;
    Values values;
  };
  auto copy = std::make_unique<Copy>();
  int64_t* const values = copy->values.room<int64_t>(copy->size = count);
  for (int64_t index = 0; index < count; ++index) values[index] = offsets[index] - offsets[0];
  Managed& managed = copy->managed;
  managed.deleter = [](Managed* own) { delete static_cast<Copy*>(own->context); };
  managed.data = values;
  managed.dimensions = 1;
  managed.bits = 64;
  managed.shape = &copy->size;
  managed.strides = &copy->stride;
  managed.context = copy.release();
  return &managed;
}

py::object tensor_of(const Exchange& exchange, Managed* view) {
  void* made = nullptr;
  if (exchange.to_object(view, &made)) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(made));
}

using Offsets = py::array_t<int64_t, py::array::c_style>;

void require_inside(int64_t start, int64_t stop, int64_t rows) {
  if (start < 0 || stop < start || stop > rows) throw py::index_error("rows lie outside a column");
}

class Slicer {
 public:
  Slicer(const Exchange& exchange, py::object ragged) : exchange_(exchange), ragged_(ragged) {}

  // False if the column is not plain enough.
  bool add(py::handle name, py::object values) {
    Column& column = columns_.emplace_back();
    column.name = name;
    blank_[name] = py::none();
    for (; py::type::of(values).is(ragged_); values = values.attr("values")) {
      const py::object offsets = values.attr("offsets");
      if (!py::isinstance<Offsets>(offsets)) return false;
      if (column.levels.emplace_back(offsets).ndim() != 1) return false;
    }
    if (PyList_CheckExact(values.ptr())) {
      column.list = values;
    } else if (py::type::of(values).is(ndarray_)) {
      column.array = all_rows(values);
    }
    return column.list || column.array;
  }

  py::object operator()(int64_t start, int64_t stop) const {
    // Copying a dict that has the keys already saves growing it.
    const auto batch = py::reinterpret_steal<py::object>(PyDict_Copy(blank_.ptr()));
    if (!batch) throw py::error_already_set();
    for (const Column& column : columns_) {
      const py::object rows = slice(column, 0, start, stop);
      if (PyDict_SetItem(batch.ptr(), column.name.ptr(), rows.ptr())) throw py::error_already_set();
    }
    return batch;
  }

 private:
  // The offsets of each Ragged, from the outermost on, around an array or a list.
  struct Column {
    py::handle name;
    std::vector<Offsets> levels;
    std::optional<Rows> array;
    py::object list;
  };

  py::object slice(const Column& column, size_t level, int64_t start, int64_t stop) const {
    if (level < column.levels.size()) {
      require_inside(start, stop, column.levels[level].size() - 1);
      const int64_t* const offsets = column.levels[level].data();
      const py::object values = slice(column, level + 1, offsets[start], offsets[stop]);
      return ragged_(values, tensor_of(exchange_, from_zero(offsets + start, stop - start + 1)));
    }
    if (column.array) {
      require_inside(start, stop, column.array->shape[0]);
      return tensor_of(exchange_, view_rows(*column.array, start, stop));
    }
    require_inside(start, stop, PyList_GET_SIZE(column.list.ptr()));
    PyObject* const part = PyList_GetSlice(column.list.ptr(), start, stop);
    if (!part) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(part);
  }

  const Exchange& exchange_;  // It lasts as long as the process.
  py::object ragged_, ndarray_ = py::module_::import("numpy").attr("ndarray");
  py::dict blank_;  // It keeps the names alive.
  std::vector<Column> columns_;
};

// Null unless it is a release of the API that is known here.
const Exchange* exchange_in(const py::object& capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule.ptr(), kName)) return nullptr;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  return exchange->major == 1 ? exchange : nullptr;
}

py::object tensor_slicer(const py::dict& columns, const py::object& capsule, py::object ragged) {
  const Exchange* const exchange = exchange_in(capsule);
  if (!exchange) return py::none();
  Slicer slicer(*exchange, ragged);
  for (const auto& [name, column] : columns) {
    if (!slicer.add(name, py::reinterpret_borrow<py::object>(column))) return py::none();
  }
  return py::cast(std::move(slicer));
}

py::object unstack(const py::array& stack, const py::object& capsule) {
  const Exchange* const exchange = exchange_in(capsule);
  const std::optional<Rows> whole = all_rows(stack);
  if (!exchange || !whole) return py::none();
  py::list tensors;
  for (int64_t row = 0; row < whole->shape[0]; ++row) {
    Managed* const view = view_rows(*whole, row, row + 1);
    --view->dimensions;  // The first axis goes.
    ++view->shape;
    ++view->strides;
    tensors.append(tensor_of(*exchange, view));
  }
  return tensors;
}

}  // namespace

void bind_tensors(py::module_& module) {
  py::class_<Slicer>(module, "_Slicer").def("__call__", &Slicer::operator());
  module.def("tensor_slicer", tensor_slicer);
  module.def("unstack", unstack);
}

}  // namespace tfs::python
