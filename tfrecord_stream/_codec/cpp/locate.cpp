#include "locate.h"

#include <numeric>
#include <stdexcept>

#include "draws.h"
#include "permutation.h"
#include "sampler.h"

namespace tfs {
namespace {

using Ints = std::vector<int64_t>;

constexpr int64_t kEndless = int64_t{1} << 62;

struct Location {
  int64_t source, cycle, at;
};

// value * part / whole, where the product may need more than 64 bits. Its low ones correct a guess.
int64_t scaled(int64_t value, int64_t part, int64_t whole) {
  const auto guess = static_cast<int64_t>(double(value) * double(part) / double(whole));
  const auto rest = static_cast<int64_t>(uint64_t(value) * part - uint64_t(guess) * whole);
  return guess + (rest >= 0 && rest < whole ? 0 : rest / whole - (rest % whole < 0));
}

// Where a lane's share of each source starts, and its size.
struct Shares {
  Shares(const LaneSpec& spec, int64_t lane) : starts(spec.sizes.size()), sizes(spec.sizes) {
    if (spec.is_endless) {
      for (size_t source = 0; source < sizes.size(); ++source) {
        starts[source] = scaled(sizes[source], lane, spec.lanes);
        if (sizes[source]) length = sizes[source] = kEndless;
      }
      return;
    }
    std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
    const int64_t round = spec.lanes * spec.run, rounds = sizes.back() / round;
    const auto dealt_before = [&, rest = sizes.back() % round](int64_t number) {
      return rounds * spec.run * number + std::min(rest, number * spec.run);
    };
    for (int64_t low = 0, high = spec.lanes; high - low > 1;) {
      const int64_t middle = (low + high) / 2, part = dealt_before(middle) - dealt_before(low);
      const int64_t whole = std::max<int64_t>(1, dealt_before(high) - dealt_before(low));
      for (size_t source = 0; source < sizes.size(); ++source) {
        const int64_t left = scaled(sizes[source], part, whole);
        starts[source] += lane < middle ? 0 : left;
        sizes[source] = lane < middle ? left : sizes[source] - left;
      }
      (lane < middle ? high : low) = middle;
    }
    length = sizes.back();
    std::adjacent_difference(starts.begin(), starts.end(), starts.begin());
    std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
  }

  Ints starts, sizes;
  int64_t length = 0;
};

// The part of its source's line that a lane reads in one cycle, and the lane's number for the
// record at its start.
struct Share {
  int64_t cycle, start, size, first;
};

class Lane {
 public:
  Lane(const LaneSpec& spec, int64_t lane)
      : spec_(spec),
        lane_(lane),
        shares_(spec, lane),
        sampler_(spec.periods, shares_.sizes, derive(spec.sampler_key, lane)) {}

  // As many of the places as lie in the window of the first. It says how many those are.
  size_t locate(const int64_t* places, size_t count, Location* found) {
    const int64_t number = places[0] / spec_.window, start = number * spec_.window;
    const int64_t end = std::min(start + spec_.window, shares_.length);
    if (places[0] < 0 || places[0] >= end) throw std::out_of_range("a place is not in its lane");
    sampler_.seek(start);
    const Ints begins = sampler_.taken();
    picks_.clear();
    for (size_t row = 0; row < count && places[row] >= start && places[row] < end; ++row) {
      sampler_.seek(places[row]);
      const auto source = static_cast<int64_t>(sampler_.draw());
      picks_.push_back({source, sampler_.taken()[source] - 1, found + row});
    }
    sampler_.seek(end);
    const Ints& ends = sampler_.taken();
    std::sort(picks_.begin(), picks_.end());

    // A window's records are numbered source by source. Those of one cycle are shuffled together.
    auto pick = picks_.begin();
    for (int64_t source = 0, earlier = 0; pick != picks_.end(); ++source) {
      while (pick != picks_.end() && pick->source == source) {
        const Share share = share_at(source, pick->record);
        const int64_t begin = std::max(begins[source], share.first);
        const int64_t stop = std::min(ends[source], share.first + share.size);
        const auto first_pick = pick;
        indices_.clear();
        for (; pick != picks_.end() && pick->source == source && pick->record < stop; ++pick) {
          indices_.push_back(pick->record - begin);
        }
        if (spec_.window_key) {
          const uint64_t key = derive(derive(*spec_.window_key, lane_), number);
          permute_part(key, end - start, earlier + begin - begins[source], stop - begin, indices_);
        }
        place_on_tracks(share, spec_.tracks[source], begin - share.first, stop - share.first);
        for (size_t each = 0; each < indices_.size(); ++each) {
          *first_pick[each].location = {source, share.cycle, indices_[each]};
        }
      }
      earlier += ends[source] - begins[source];
    }
    return picks_.size();
  }

 private:
  // The lane's record of a source that the sampler gave to a place, before any shuffle.
  struct Pick {
    int64_t source, record;
    Location* location;

    bool operator<(const Pick& other) const {
      return source != other.source ? source < other.source : record < other.record;
    }
  };

  Share share_at(size_t source, int64_t record) const {
    const int64_t start = shares_.starts[source], size = spec_.sizes[source], lanes = spec_.lanes;
    if (!spec_.is_endless) return {0, start, shares_.sizes[source], 0};
    const int64_t at = start + record;
    const int64_t share = at / size * lanes + ((at % size + 1) * lanes - 1) / size;
    const int64_t low = scaled(size, share, lanes), high = scaled(size, share + 1, lanes);
    return {share - lane_, low % size, high - low, low - start};
  }

  // Turns `indices_` among the share's records `begin` to `end` into places in the line.
  void place_on_tracks(const Share& share, int64_t tracks, int64_t begin, int64_t end) {
    tracks = std::min(tracks, share.size);
    track_ends_.clear();
    shifts_.clear();
    for (int64_t track = 1, low = 0, before = 0; track <= tracks; ++track) {
      const int64_t high = scaled(share.size, track, tracks), left = share.size - low;
      const int64_t first = scaled(begin, high - low, left), last = scaled(end, high - low, left);
      shifts_.push_back(share.start + low + first - before);
      track_ends_.push_back(before += last - first);
      begin -= first, end -= last, low = high;
    }
    for (int64_t& index : indices_) {
      size_t track = 0;
      for (const int64_t track_end : track_ends_) track += track_end <= index;
      index += shifts_[track];
    }
  }

  const LaneSpec& spec_;
  const int64_t lane_;
  const Shares shares_;
  Sampler sampler_;
  std::vector<Pick> picks_;
  Ints indices_, track_ends_, shifts_;
};

}  // namespace

Values locate_records(const LaneSpec& spec, const int64_t* lanes, const int64_t* places,
                      size_t count) {
  Values result;
  Location* const found = result.room<Location>(count);
  for (size_t row = 0, end = 0; row < count;) {
    if (lanes[row] < 0 || lanes[row] >= spec.lanes) throw std::out_of_range("no such lane");
    while (end < count && lanes[end] == lanes[row]) ++end;
    Lane lane(spec, lanes[row]);
    while (row < end) row += lane.locate(places + row, end - row, found + row);
  }
  result.grow(count * sizeof(Location));
  return result;
}

}  // namespace tfs
