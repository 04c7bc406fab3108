#include "sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "draws.h"

namespace tfs {

Sampler::Sampler(const std::vector<int64_t>& periods, const std::vector<int64_t>& sizes,
                 uint64_t key)
    : periods_(periods), sizes_(sizes), taken_(periods.size()) {
  for (size_t source = 0; source < periods.size(); ++source) {
    keys_.push_back(tfs::draw(key, source));
  }
}

void Sampler::seek(int64_t position) {
  const auto sources = static_cast<double>(periods_.size());
  if (position < position_ || position - position_ > sources / 2 + 4) {
    // It aims a little short, since each source's next record may or may not come before the key.
    double margin = std::sqrt(sources) + position * 1e-13;
    do {
      restart(key_after(position - std::exchange(margin, 2 * margin)));
    } while (position_ > position);
  }
  while (position_ < position) draw();
}

size_t Sampler::draw() {
  const size_t source = offers_[0].source;
  ++position_;
  if (++taken_[source] < sizes_[source]) {
    offers_[0] = offer_of(source);
  } else {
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
double Sampler::key_after(double records) const {
  double key = 0;
  for (size_t live = periods_.size() + 1;;) {
    double ended = 0, rate = 0;
    size_t still_live = 0;
    for (size_t source = 0; source < periods_.size(); ++source) {
      const auto size = static_cast<double>(sizes_[source]);
      const auto period = static_cast<double>(periods_[source]);
      if (size * period <= key) {
        ended += size;
      } else {
        rate += 1 / period, ++still_live;
      }
    }
    if (!still_live || still_live == live) return std::floor(key);
    key = std::max(key, (records - ended) / rate), live = still_live;
  }
}

// Makes the records before that key the ones that were drawn.
void Sampler::restart(double key) {
  const Offer limit{static_cast<uint64_t>(std::fmod(key, 0x1p64)), 0};
  offers_.clear();
  position_ = 0;
  for (size_t source = 0; source < periods_.size(); ++source) {
    // Rounding must not make it more than the whole periods.
    const double whole = key / static_cast<double>(periods_[source]) * (1 - 1e-15);
    int64_t& taken = taken_[source];
    taken = std::min(static_cast<int64_t>(std::min(whole, 0x1p62)), sizes_[source]);
    while (taken < sizes_[source] && offer_of(source) < limit) ++taken;
    if (taken < sizes_[source]) offers_.push_back(offer_of(source));
    position_ += taken;
  }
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
