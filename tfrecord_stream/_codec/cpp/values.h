// The decoded values of features, in memory that NumPy can take over without a copy.
#pragma once

#include <algorithm>
#include <utility>

#include "bulk_copy.h"
#include "bytes.h"
#include "memory.h"

namespace tfs {

// The numbers are the fields of a Feature.
enum Kind : uint32_t { kNone = 0, kBytes = 1, kFloat = 2, kInt = 3 };

// A growing array that, unlike std::vector, does not initialise its room. Not thread-safe.
class Values {
 public:
  Values() = default;
  Values(Values&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  Values& operator=(Values&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
    return *this;
  }
  ~Values() { memory::release(data_); }

  // Where the next `count` values go. `grow` then keeps them.
  template <typename T>
  TFS_INLINE T* room(size_t count) {
    if (!TFS_LIKELY(count * sizeof(T) < capacity_ - size_)) reserve(count * sizeof(T));
    return reinterpret_cast<T*>(data_ + size_);
  }

  TFS_INLINE void grow(size_t bytes) { size_ += bytes; }

  template <typename T>
  TFS_INLINE void push(T value) {
    *room<T>(1) = value;
    grow(sizeof(T));
  }

  void append(Bytes bytes) {
    uint8_t* const to = room<uint8_t>(bytes.size());
    if (outgrows_cache()) {
      bulk_copy(to, bytes);
    } else {
      std::memcpy(to, bytes.begin, bytes.size());
    }
    grow(bytes.size());
  }

  // For what the next few values will fill.
  TFS_INLINE void prefetch_room() const {
    prefetch_line(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(data_) + size_ + 128));
  }

  void truncate(size_t bytes) { size_ = bytes; }
  size_t size() const { return size_; }  // In bytes.
  size_t spare() const { return capacity_ - size_; }
  uint8_t* data() const { return data_; }
  // Whether its start will have left the processor's cache by the time that it is used.
  bool outgrows_cache() const { return capacity_ >= 4 << 20; }

  // The caller passes the result, which is never null, to memory::release.
  void* release() {
    room<uint8_t>(0);
    if (outgrows_cache()) finish_streaming_stores();
    size_ = capacity_ = 0;
    return std::exchange(data_, nullptr);
  }

 private:
  TFS_NOINLINE void reserve(size_t more) {
    uint8_t* grown = memory::acquire(std::max(size_ + more + 64, 2 * capacity_));
    if (size_) std::memcpy(grown, data_, size_);
    memory::release(std::exchange(data_, grown));
    capacity_ = memory::capacity(data_);
  }

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// What one value takes in `Values`. A byte string is a `Bytes` that points into the record.
constexpr size_t value_size(Kind kind) {
  return kind == kBytes ? sizeof(Bytes) : kind == kFloat ? sizeof(float) : sizeof(int64_t);
}

}  // namespace tfs
