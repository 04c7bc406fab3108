#include "ids.h"

#include <algorithm>
#include <utility>

namespace tfs {
namespace {

constexpr uint64_t kA = 0xc3a5c85c97cb3127u, kB = 0xb492b66fbe98f273u, kC = 0x9ae16a3b2f90404fu;

struct Pair {
  uint64_t low = 0, high = 0;
};

uint64_t word_at(const uint8_t* at) { return load<uint64_t>(at); }
uint64_t turn(uint64_t bits, int right) { return bits >> right | bits << (64 - right); }
uint64_t fold(uint64_t bits) { return bits ^ bits >> 47; }

uint64_t blend(uint64_t first, uint64_t second, uint64_t factor) {
  return fold((second ^ fold((first ^ second) * factor)) * factor) * factor;
}

uint64_t of_up_to_16(Bytes text) {
  const uint64_t size = text.size(), factor = kC + 2 * size;
  if (size >= 8) {
    const uint64_t head = word_at(text.begin) + kC, tail = word_at(text.end - 8);
    return blend(turn(tail, 37) * factor + head, (turn(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) {
    const uint64_t head = load<uint32_t>(text.begin);
    return blend(size + (head << 3), load<uint32_t>(text.end - 4), factor);
  }
  if (!size) return kC;
  const uint64_t front = text.begin[0] + (text.begin[size / 2] << 8), back = size + 4 * text.end[-1];
  return fold(front * kC ^ back * kA) * kC;
}

uint64_t of_up_to_64(Bytes text) {
  const bool is_short = text.size() <= 32;
  const uint64_t factor = kC + 2 * text.size();
  const auto round = [&](uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t salt) {
    return Pair{turn(a + b, 43) + turn(c, 30) + d, a + turn(b + salt, 18) + c};
  };
  const uint64_t head = word_at(text.begin) * (is_short ? kB : kC);
  const Pair outer = round(head, word_at(text.begin + 8), word_at(text.end - 8) * factor,
                           word_at(text.end - 16) * kC, kC);
  const uint64_t hash = blend(outer.low, outer.high, factor);
  if (is_short) return hash;
  const Pair inner = round(word_at(text.begin + 16) * factor, word_at(text.begin + 24),
                           (outer.low + word_at(text.end - 32)) * factor,
                           (hash + word_at(text.end - 24)) * factor, head);
  return blend(inner.low, inner.high, factor);
}

Pair of_32(const uint8_t* at, uint64_t first_seed, uint64_t second_seed) {
  const uint64_t start = first_seed + word_at(at), last = word_at(at + 24);
  const uint64_t sum = start + word_at(at + 8) + word_at(at + 16);
  return {sum + last, turn(second_seed + start + last, 21) + turn(sum, 44) + start};
}

uint64_t of_long(Bytes text) {
  constexpr uint64_t kSeed = 81;
  uint64_t x = kSeed * kC + word_at(text.begin), y = kSeed * kB + 113, z = fold(y * kC + 113) * kC;
  Pair v, w;
  const auto absorb = [&](const uint8_t* at, uint64_t factor, uint64_t weight) {
    x = turn(x + y + v.low + word_at(at + 8), 37) * factor ^ w.high * weight;
    y = turn(y + v.high + word_at(at + 48), 42) * factor + v.low * weight + word_at(at + 40);
    z = turn(z + w.low, 33) * factor;
    v = of_32(at, v.high * factor, x + w.low);
    w = of_32(at + 32, z + w.high, y + word_at(at + 16));
    std::swap(x, z);
  };
  for (const uint8_t* at = text.begin; text.end - at > 64; at += 64) absorb(at, kB, 1);
  // The last 64 bytes may overlap the block before them.
  const uint64_t factor = kB + 2 * (z & 0xff);
  w.low += (text.size() - 1) % 64;
  v.low += w.low;
  w.low += v.low;
  absorb(text.end - 64, factor, 9);
  return blend(blend(v.low, w.low, factor) + fold(y) * kA + z, blend(v.high, w.high, factor) + x,
               factor);
}

}  // namespace

uint64_t fingerprint(Bytes text) {
  return text.size() <= 16 ? of_up_to_16(text) : text.size() <= 64 ? of_up_to_64(text) : of_long(text);
}

Ids::Ids(const std::vector<std::string>& vocabulary, uint64_t buckets,
         std::optional<int64_t> unknown)
    : buckets_(buckets), unknown_(unknown) {
  for (const std::string& each : vocabulary) {
    text_.insert(text_.end(), each.begin(), each.end());
    ends_.push_back(text_.size());
  }
  size_t capacity = !vocabulary.empty();
  while (capacity < 2 * vocabulary.size()) capacity *= 2;
  slots_.resize(capacity);
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const uint64_t hash = fingerprint(word(id));
    size_t at = hash;
    while (slots_[at &= capacity - 1].id >= 0) ++at;
    slots_[at] = {hash, static_cast<int64_t>(id)};
  }
}

bool Ids::find(Bytes text, int64_t& id) const {
  const uint64_t hash = fingerprint(text);
  for (size_t at = hash; !slots_.empty() && slots_[at &= slots_.size() - 1].id >= 0; ++at) {
    if (slots_[at].hash != hash) continue;
    const Bytes known = word(id = slots_[at].id);
    if (std::equal(known.begin, known.end, text.begin, text.end)) return true;
  }
  id = buckets_ ? static_cast<int64_t>(ends_.size() - 1 + hash % buckets_) : unknown_.value_or(0);
  return buckets_ || unknown_;
}

}  // namespace tfs
