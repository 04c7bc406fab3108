#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <thread>

namespace tfs::python {

// Releases the GIL for a scope. During interpreter shutdown, taking it back ends a daemon thread by
// unwinding its stack, which aborts the process inside a destructor. Such a thread sleeps instead.
class WithoutGil {
 public:
  explicit WithoutGil(bool is_worthwhile = true)
      : state_(is_worthwhile ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      if (state_) PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

 private:
  PyThreadState* state_;
};

}  // namespace tfs::python
