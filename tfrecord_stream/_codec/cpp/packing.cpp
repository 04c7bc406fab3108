#include "packing.h"

#include <numeric>
#include <set>

namespace tfs {

Values concatenate(const std::vector<Bytes>& spans) {
  size_t total = 0;
  for (const Bytes span : spans) total += span.size();
  Values joined;
  joined.room<uint8_t>(total);
  for (const Bytes span : spans) {
    if (!span.empty()) joined.append(span);
  }
  return joined;
}

Values repeat(const int64_t* values, const int64_t* counts, size_t size) {
  const size_t total = std::accumulate(counts, counts + size, size_t{0});
  Values repeated;
  int64_t* at = repeated.room<int64_t>(total);
  for (size_t index = 0; index < size; ++index) at = std::fill_n(at, counts[index], values[index]);
  repeated.grow(total * sizeof(int64_t));
  return repeated;
}

std::vector<int64_t> best_fit(const std::vector<int64_t>& lengths, int64_t capacity) {
  std::vector<size_t> items(lengths.size());
  std::iota(items.begin(), items.end(), size_t{0});
  std::stable_sort(items.begin(), items.end(),
                   [&](size_t left, size_t right) { return lengths[left] > lengths[right]; });
  std::vector<int64_t> bins(lengths.size());
  std::set<std::pair<int64_t, int64_t>> rooms;  // The room left in a bin, and its number.
  for (const size_t item : items) {
    std::pair<int64_t, int64_t> chosen{capacity, static_cast<int64_t>(rooms.size())};
    if (const auto found = rooms.lower_bound({lengths[item], 0}); found != rooms.end()) {
      chosen = *found;
      rooms.erase(found);
    }
    bins[item] = chosen.second;
    rooms.emplace(chosen.first - lengths[item], chosen.second);
  }
  return bins;
}

}  // namespace tfs
