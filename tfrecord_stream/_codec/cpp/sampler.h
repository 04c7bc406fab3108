// The weighted sampler of _order/sampler.py, for one record at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tfs {

// That of the heaviest source, as in _order/spec.py.
constexpr int64_t kShortestPeriod = 1 << 20;

// Not thread-safe.
class Sampler {
 public:
  Sampler(const std::vector<int64_t>& periods, const std::vector<int64_t>& sizes, uint64_t key);

  // Makes `position` the number of records drawn. There must be so many.
  void seek(int64_t position);

  // The source of the next record, which must exist.
  size_t draw();

  const std::vector<int64_t>& taken() const { return taken_; }

 private:
  struct Offer {
    // Only its low 64 bits, which suffice because all offers lie near the horizon.
    uint64_t key;
    size_t source;

    bool operator<(const Offer& other) const {
      const auto lead = static_cast<int64_t>(key - other.key);
      return (lead < 0) | ((lead == 0) & (source < other.source));
    }
  };

  // From the key `from` to the key `until`, no source ends.
  struct Pace {
    double from, until;
    // The records of the sources that have ended, and how many the others offer for each key.
    double ended, rate;
  };

  Offer offer_of(size_t source) const;
  double key_after(double records);
  void find_pace(double key);
  uint64_t estimate(size_t first, double key, Offer limit);
  uint64_t estimate_wide(size_t first, double key, Offer limit);
  void restart(double key);
  void sink(size_t place);

  const std::vector<int64_t>& periods_;
  const std::vector<int64_t>& sizes_;
  std::vector<uint64_t> keys_;
  // For each source, 1 / period.
  std::vector<double> rates_;
  std::vector<int64_t> taken_;
  // Each source's next record, if it lies before the horizon, as a heap with the earliest on top.
  // Of thousands of sources, few have a turn before the next seek.
  std::vector<Offer> offers_;
  Offer horizon_{};
  double horizon_key_ = 0;
  Pace pace_{};
  int64_t position_ = INT64_MAX;
};

}  // namespace tfs
