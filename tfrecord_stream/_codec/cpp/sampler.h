// The weighted sampler of _order/sampler.py, for one record at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tfs {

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
    // Only its low 64 bits, which suffice because all offers lie within two periods.
    uint64_t key;
    size_t source;

    bool operator<(const Offer& other) const {
      const auto lead = static_cast<int64_t>(key - other.key);
      return (lead < 0) | ((lead == 0) & (source < other.source));
    }
  };

  Offer offer_of(size_t source) const;
  double key_after(double records) const;
  void restart(double key);
  void sink(size_t place);

  const std::vector<int64_t>& periods_;
  const std::vector<int64_t>& sizes_;
  std::vector<uint64_t> keys_;
  std::vector<int64_t> taken_;
  // The next record of each source that has one, as a heap with the earliest on top.
  std::vector<Offer> offers_;
  int64_t position_ = INT64_MAX;
};

}  // namespace tfs
