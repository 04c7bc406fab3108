// Finds single records of the order in _order/counted.py, without making their windows.
// interface.py defines it. Safe to call from any thread.
#pragma once

#include <optional>
#include <vector>

#include "values.h"

namespace tfs {

struct LaneSpec {
  // For each source.
  std::vector<int64_t> periods, sizes, tracks;
  int64_t lanes, run, window;
  bool is_endless;
  // What the keys of a lane's sampler and of its windows' shuffles are derived from.
  uint64_t sampler_key;
  std::optional<uint64_t> window_key;
};

// Rows of three int64. It throws std::out_of_range for a place that its lane does not have.
Values locate_records(const LaneSpec& spec, const int64_t* lanes, const int64_t* places,
                      size_t count);

}  // namespace tfs
