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

Values pack(const std::vector<Segment>& segments, Bytes separator, Bytes pad) {
  size_t total = 0;
  for (const Segment& each : segments) {
    total += each.values.size() + (each.separators + each.padding) * pad.size();
  }
  Values packed;
  packed.room<uint8_t>(total);
  for (const Segment& each : segments) {
    if (&each != &segments.back()) {  // Shuffled rows are seldom in the cache.
      const Bytes next = (&each)[1].values;
      for (size_t at = 0; at < std::min<size_t>(next.size(), 1024); at += 64) {
        prefetch_line(next.begin + at);
      }
    }
    if (!each.values.empty()) packed.append(each.values);
    for (size_t count = each.separators; count; --count) packed.append(separator);
    for (size_t count = each.padding; count; --count) packed.append(pad);
  }
  return packed;
}

std::pair<Values, Values> pack_ids(const std::vector<Segment>& segments, size_t value_size,
                                   size_t length) {
  const auto size_of = [&](const Segment& each) {
    return each.values.size() / value_size + each.separators;
  };
  size_t total = 0;
  for (const Segment& each : segments) total += size_of(each) + each.padding;
  std::pair<Values, Values> ids;
  int64_t* positions = ids.first.room<int64_t>(total);
  int64_t* numbers = ids.second.room<int64_t>(total);
  size_t done = 0;
  int64_t number = 0;
  for (const Segment& each : segments) {
    const size_t size = size_of(each);
    number = done % length ? number + 1 : 1;
    std::iota(positions + done, positions + done + size, int64_t{0});
    std::fill_n(numbers + done, size, number);
    std::fill_n(positions + done + size, each.padding, 0);
    std::fill_n(numbers + done + size, each.padding, 0);
    done += size + each.padding;
  }
  ids.first.grow(total * sizeof(int64_t));
  ids.second.grow(total * sizeof(int64_t));
  return ids;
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
