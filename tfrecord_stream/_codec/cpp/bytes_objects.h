// Makes Python bytes objects cheaply. Everything here needs the GIL.
#pragma once

#include <deque>
#include <map>
#include <unordered_map>

#include "bulk_copy.h"
#include "convert.h"

namespace tfs::python {

// Fills long bytes objects again once nothing else refers to them, as zip() does with its tuple.
// malloc would hand their pages back to the system, and faulting them in again costs more than
// reading and checking the record does.
class BytesPool {
 public:
  static constexpr size_t kShortest = 2048;

  // An unfilled object, which `shrink` must be given before Python sees it.
  py::object lease(size_t size) {
    if (!kCanReuse || size < kShortest || size > kMostKept / 16) return fresh(size);
    const size_t capacity = memory::rounded(size);
    std::deque<py::object>& objects = by_capacity_[capacity];
    // They come free in about the order in which they were leased.
    for (size_t turn = std::min<size_t>(objects.size(), 4); turn; --turn) {
      objects.push_back(std::move(objects.front()));
      objects.pop_front();
      if (Py_REFCNT(objects.back().ptr()) == 1) return objects.back();
    }
    if (kept_ + capacity > memory::grown(kMostKept)) {
      if (objects.empty()) return fresh(size);
      objects.pop_back();
      kept_ -= capacity;
    }
    py::object made = fresh(capacity);
    objects.push_back(made);
    kept_ += capacity;
    return made;
  }

  // The sizes of the long strings in an earlier call's frames, and the bytes in those frames.
  std::vector<size_t> usual_sizes;
  size_t usual_frame_bytes = 0;

  static void shrink(const py::object& object, size_t size) {
    Py_SET_SIZE(reinterpret_cast<PyVarObject*>(object.ptr()), size);
    data(object)[size] = 0;
#if PY_VERSION_HEX < 0x030F0000
    TFS_ALLOW_DEPRECATED
    reinterpret_cast<PyBytesObject*>(object.ptr())->ob_shash = -1;
    TFS_END_ALLOW_DEPRECATED
#endif
  }

  static uint8_t* data(const py::object& object) {
    return reinterpret_cast<uint8_t*>(PyBytes_AS_STRING(object.ptr()));
  }

 private:
  // Only for the interpreters whose reference counts and cached hashes are known to work so.
#if PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED)
  static constexpr bool kCanReuse = true;
#else
  static constexpr bool kCanReuse = false;
#endif
  static constexpr size_t kMostKept = 256 << 20;

  static py::object fresh(size_t size) {
    // Python shares its shortest bytes objects, which must never be written to.
    PyObject* object = PyBytes_FromStringAndSize(nullptr, std::max<size_t>(size, 2));
    if (!object) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(object);
  }

  std::unordered_map<size_t, std::deque<py::object>> by_capacity_;
  size_t kept_ = 0;
};

// Makes the objects of one call. Long ones stay unfilled until `finish` copies without the GIL.
class BytesMaker {
 public:
  static constexpr size_t kLong = BytesPool::kShortest;

  explicit BytesMaker(BytesPool* pool = nullptr) : pool_(pool) {}

  // Memory for up to `size` bytes. A string that is put there becomes an object without a copy.
  uint8_t* home(size_t size) {
    const py::object object = pool_->lease(size);
    return homes_.emplace(BytesPool::data(object), object).first->first;
  }

  // Objects cannot be made while the frames are read. So this makes homes for the strings that
  // earlier frames lead it to expect, and returns the bytes of those.
  size_t stock_up(size_t frame_bytes) {
    const std::vector<size_t> sizes = pool_->usual_sizes;  // A lease may run a finalizer.
    const double share = 1.0625 * frame_bytes / std::max<size_t>(1, pool_->usual_frame_bytes);
    size_t bytes = 0;
    for (size_t index = 0; index < static_cast<size_t>(sizes.size() * share); ++index) {
      const size_t size = sizes[index % sizes.size()];
      if ((bytes += size) > 2 * frame_bytes) break;
      stock_[size].push_back(home(size));
    }
    return bytes;
  }

  // One of those homes, or null. It needs no GIL.
  uint8_t* from_stock(size_t size) {
    if (size < kLong) return nullptr;
    asked_.push_back(size = memory::rounded(size));
    const auto found = stock_.lower_bound(size);
    if (found == stock_.end() || found->first > size + size / 4) return nullptr;
    uint8_t* const home = found->second.back();
    found->second.pop_back();
    if (found->second.empty()) stock_.erase(found);
    return home;
  }

  void note_asked(size_t frame_bytes) {
    pool_->usual_sizes = std::move(asked_);
    pool_->usual_frame_bytes = frame_bytes;
  }

  py::list list(const Bytes* strings, size_t count) {
    py::list made(count);
    for (size_t index = 0; index < count; ++index) {
      PyList_SET_ITEM(made.ptr(), index, object(strings[index]).release().ptr());
    }
    return made;
  }

  void finish() {
    const WithoutGil released(!unfilled_.empty());
    for (const auto& [object, string] : unfilled_) bulk_copy(BytesPool::data(object), string);
  }

 private:
  // Shorter strings are kept only as homes, or those of a whole window would stay in the pool.
  static constexpr size_t kWorthKeeping = 16 << 10;

  py::object object(Bytes string) {
    if (string.size() < kLong) {
      return py::bytes(reinterpret_cast<const char*>(string.begin), string.size());
    }
    py::object made;
    if (const auto found = homes_.find(const_cast<uint8_t*>(string.begin)); found != homes_.end()) {
      made = found->second;
    } else {
      const bool is_leased = pool_ && string.size() >= kWorthKeeping;
      made = is_leased ? pool_->lease(string.size()) : py::bytes(nullptr, string.size());
      unfilled_.emplace_back(made, string);
    }
    BytesPool::shrink(made, string.size());
    return made;
  }

  BytesPool* pool_;
  std::unordered_map<uint8_t*, py::object> homes_;
  std::vector<std::pair<py::object, Bytes>> unfilled_;
  std::map<size_t, std::vector<uint8_t*>> stock_;  // By capacity.
  std::vector<size_t> asked_;
};

}  // namespace tfs::python
