#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "cpu.h"
#include "draws.h"

namespace tfs {
namespace {

// The horizon lies at least about so many records ahead, but never too far to compare keys.
constexpr double kReach = 384, kLongestSpan = 0x1p60;

uint64_t low_bits(double key) { return static_cast<uint64_t>(std::fmod(key, 0x1p64)); }

TFS_INLINE bool is_before(uint64_t key, uint64_t other) {
  return static_cast<int64_t>(key - other) < 0;
}

// bits % period, without a division. Periods are so long that the quotient is off by at most 1.
TFS_INLINE int64_t modulo(uint64_t bits, int64_t period, double rate) {
  const auto quotient = static_cast<int64_t>(double(int64_t(bits >> 1)) * rate * 2);
  const auto rest = static_cast<int64_t>(bits - uint64_t(quotient) * period);
  return rest + (rest < 0 ? period : 0) - (rest >= period ? period : 0);
}

}  // namespace

Sampler::Sampler(const std::vector<int64_t>& periods, const std::vector<int64_t>& sizes,
                 uint64_t key)
    : periods_(periods), sizes_(sizes), taken_(periods.size()) {
  for (size_t source = 0; source < periods.size(); ++source) {
    keys_.push_back(tfs::draw(key, source));
    rates_.push_back(1 / static_cast<double>(periods[source]));
  }
}

void Sampler::seek(int64_t position) {
  const auto sources = static_cast<double>(periods_.size());
  if (position < position_ || position - position_ > sources / 16 + 4) {
    // It aims a little short, since each source's next record may or may not come before the key.
    double margin = std::sqrt(sources) + position * 1e-13;
    do {
      restart(key_after(position - std::exchange(margin, 2 * margin)));
    } while (position_ > position);
  }
  while (position_ < position) draw();
}

size_t Sampler::draw() {
  while (offers_.empty()) restart(horizon_key_);
  const size_t source = offers_[0].source;
  ++position_;
  if (++taken_[source] == sizes_[source] || !((offers_[0] = offer_of(source)) < horizon_)) {
    offers_[0] = offers_.back();
    offers_.pop_back();
  }
  if (offers_.size() > 1) sink(0);
  return source;
}

Sampler::Offer Sampler::offer_of(size_t source) const {
  const uint64_t period = periods_[source], record = taken_[source];
  return {record * period + tfs::draw(keys_[source], record) % period, source};
}

// About the key before which `records` come. The others go faster once a source has ended.
double Sampler::key_after(double records) {
  if (!pace_.rate || records < pace_.ended + pace_.from * pace_.rate) find_pace(0);
  while (pace_.rate) {
    const double key = std::max(pace_.from, (records - pace_.ended) / pace_.rate);
    if (key < pace_.until) return std::floor(key);
    find_pace(key);
  }
  return std::floor(pace_.from);
}

void Sampler::find_pace(double key) {
  Pace pace{0, std::numeric_limits<double>::infinity(), 0, 0};
  for (size_t source = 0; source < periods_.size(); ++source) {
    const auto size = static_cast<double>(sizes_[source]);
    const auto period = static_cast<double>(periods_[source]);
    if (size * period <= key) {
      pace.ended += size, pace.from = std::max(pace.from, size * period);
    } else {
      pace.rate += rates_[source], pace.until = std::min(pace.until, size * period);
    }
  }
  pace_ = pace;
}

// Sets `taken_` for 64 sources. Its bits mark those that may have more records before the horizon.
TFS_INLINE uint64_t Sampler::estimate(size_t first, double key, Offer limit) {
  const int64_t *const sizes = &sizes_[first], *const periods = &periods_[first];
  const double* const rates = &rates_[first];
  const uint64_t *const keys = &keys_[first], horizon = horizon_.key;
  int64_t* const taken = &taken_[first];
  uint64_t unsettled = 0;
  const uint64_t count = std::min<size_t>(taken_.size() - first, 64);
  // Compilers vectorise this loop.
  for (uint64_t each = 0; each < count; ++each) {
    // Rounding must not make it more than the whole periods.
    const double whole = key * rates[each] * (1 - 1e-15), size = double(sizes[each]);
    const auto gone = static_cast<int64_t>(whole < size ? whole : size);
    const int64_t record = gone < sizes[each] ? gone : sizes[each], period = periods[each];
    const uint64_t start = uint64_t(record) * period;
    const int64_t jitter = modulo(tfs::draw(keys[each], record), period, rates[each]);
    const bool is_drawn = (record < sizes[each]) & is_before(start + jitter, limit.key);
    taken[each] = record + is_drawn;
    unsettled |= uint64_t{is_before(start + (is_drawn ? period : jitter), horizon)} << each;
  }
  return unsettled;
}

#if TFS_X86_64
TFS_TARGET("avx512f,avx512dq")
#endif
uint64_t Sampler::estimate_wide(size_t first, double key, Offer limit) {
  return estimate(first, key, limit);
}

// Makes the records before that key the ones that were drawn.
void Sampler::restart(double key) {
  if (key >= pace_.until) find_pace(key);
  const double reach = kReach + static_cast<double>(periods_.size()) / 16;
  const double span = reach < kLongestSpan * pace_.rate ? reach / pace_.rate : kLongestSpan;
  horizon_key_ = std::ceil(std::nextafter(key + span, 2 * (key + span)));
  const Offer limit{low_bits(key), 0};
  horizon_ = {low_bits(horizon_key_), 0};
  offers_.clear();
  const bool is_wide = cpu::has_wide_vectors();
  for (size_t first = 0; first < taken_.size(); first += 64) {
    uint64_t unsettled = is_wide ? estimate_wide(first, key, limit) : estimate(first, key, limit);
    for (; unsettled; unsettled &= unsettled - 1) {
      const size_t source = first + trailing_zeros(unsettled);
      for (int64_t& taken = taken_[source]; taken < sizes_[source]; ++taken) {
        const Offer offer = offer_of(source);
        if (offer < limit) continue;
        if (offer < horizon_) offers_.push_back(offer);
        break;
      }
    }
  }
  position_ = std::accumulate(taken_.begin(), taken_.end(), int64_t{0});
  for (size_t place = offers_.size() / 2; place--;) sink(place);
}

void Sampler::sink(size_t place) {
  const Offer sinking = offers_[place];
  for (size_t child; (child = 2 * place + 1) < offers_.size(); place = child) {
    child += child + 1 < offers_.size() && offers_[child + 1] < offers_[child];
    if (!(offers_[child] < sinking)) break;
    offers_[place] = offers_[child];
  }
  offers_[place] = sinking;
}

}  // namespace tfs
