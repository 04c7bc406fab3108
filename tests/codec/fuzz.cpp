// A libFuzzer target for the framing, the parsers, the walker, the skimmer, the encoder and packing.
// scripts/fuzz runs it.
#include <cstdlib>

#include "columns.h"
#include "cpu.h"
#include "crc32c.h"
#include "encoder.h"
#include "framing.h"
#include "offsets.h"
#include "packing.h"
#include "random_walker.h"
#include "records.h"
#include "skimmer.h"

using namespace tfs;

namespace {

// Every kind of column, under keys short enough for the fuzzer to find.
const ColumnParser& parser(size_t which) {
  static const std::vector<ColumnParser> parsers = [] {
    const std::string fallbacks[] = {"", "\x0a\x03\x0a\x01z", "\x12\x06\x0a\x04zzzz",
                                     "\x1a\x03\x0a\x01z"};
    std::vector<ColumnParser> made;
    for (const Kind kind : {kBytes, kFloat, kInt}) {
      for (int flags = 0; flags < 64; ++flags) {
        ColumnSpec spec{"a",       kind, bool(flags & 1), kind == kBytes && flags & 2,
                        bool(flags & 4), flags & 8 ? 3u : 1u, fallbacks[kind]};
        if (flags & 16) {
          spec.is_nullable = true;
          spec.fallback.reset();
        }
        if (flags & 32 && spec.holds_strings()) {
          spec.ids = std::make_shared<Ids>(std::vector<std::string>{"z", ""}, flags & 8, std::nullopt);
        }
        const ColumnSpec other{"a key longer than sixteen bytes", kInt, false, false, true, 1, {}};
        made.emplace_back(std::vector<ColumnSpec>{spec, other}, kind != kBytes && flags & 32);
        ColumnSpec stacked = spec;
        stacked.key = "b", stacked.is_stacked = true;
        made.emplace_back(std::vector<ColumnSpec>{spec, stacked, other});
      }
    }
    return made;
  }();
  return parsers[which % parsers.size()];
}

// Reads every byte of the result, so that the sanitizers see a pointer that strays.
std::vector<uint32_t> digest(const ColumnParser& parser, const std::vector<Bytes>& frames) {
  const ParsedColumns parsed = parser.parse(frames);
  std::vector<uint32_t> sums{static_cast<uint32_t>(parsed.bad_rows.size())};
  for (size_t index = 0; parsed.bad_rows.empty() && index < parsed.columns.size(); ++index) {
    const Values& values = parsed.columns[index].values;
    const ColumnSpec& spec = parser.specs()[index];
    if (spec.holds_strings()) {
      for (size_t at = 0; at < values.size(); at += sizeof(Bytes)) {
        sums.push_back(crc32c(load<Bytes>(values.data() + at)));
      }
      sums.push_back(static_cast<uint32_t>(join_strings(values).first.size()));
    } else {
      sums.push_back(crc32c({values.data(), values.data() + values.size()}));
    }
  }
  return sums;
}

// Takes each byte as the length of an item.
void check_packing(const uint8_t* data, size_t size) {
  const std::vector<int64_t> lengths(data, data + size), bins = best_fit(lengths, 255);
  std::vector<int64_t> loads(size);
  for (size_t item = 0; item < size; ++item) {
    if ((loads.at(bins[item]) += lengths[item]) > 255) std::abort();
  }
  const Bytes all{data, data + size};
  if (size) {
    const std::vector<Segment> segments{{all, data[0], data[size - 1]}};
    const size_t length = size + data[0] + data[size - 1];
    if (pack(segments, {data, data + 1}, {data, data + 1}).size() != length) std::abort();
    if (pack_ids(segments, 1, length).second.size() != 8 * length) std::abort();
  }
  if (concatenate({all, {}, {data, data + size}}).size() != all.size() + size) std::abort();
}

// Takes the bytes as a column of int64, and sees the parser give them back.
void check_encoding(const uint8_t* data, size_t size) {
  if (size < 9) return;
  const size_t width = 1 + data[0] % std::min<size_t>((size - 1) / 8, 40);
  const size_t rows = (size - 1) / 8 / width;
  const Bytes numbers{data + 1, data + 1 + 8 * rows * width};
  const std::string key(data[0] / 4, 'k');
  const EncodedFrames encoded =
      ColumnEncoder({{key, Number::kInt64, numbers, width, {}, {}, {}, {}}}).encode(0, rows);
  std::vector<Bytes> frames;
  for (size_t row = 0; row < rows; ++row) {
    const uint8_t* const bounds = encoded.bounds.data() + 8 * row;
    frames.push_back({encoded.frames.data() + load<int64_t>(bounds),
                      encoded.frames.data() + load<int64_t>(bounds + 8)});
  }
  const ParsedColumns parsed = ColumnParser({{key, kInt, false, false, false, width, {}}}).parse(frames);
  const Values& values = parsed.columns[0].values;
  if (!parsed.bad_rows.empty() || values.size() != numbers.size()) std::abort();
  if (std::memcmp(values.data(), numbers.begin, numbers.size())) std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  check_packing(data, std::min<size_t>(size, 128));
  check_encoding(data, size);
  fingerprint({data, data + size});

  std::vector<int64_t> offsets;
  if (size) parse_offsets({data + 1, data + size}, data[0] % 4, data[0] / 4, offsets);

  // As deflate data, in two pieces. The skimmer waits for a whole header's worth of bytes.
  for (const bool is_gzip : {false, true}) {
    Skimmer skimmer(is_gzip, 1 + size % 300);
    const std::vector<uint8_t> padding(700, static_cast<uint8_t>(size));
    skimmer.feed({data, data + size / 3});
    skimmer.feed({data + size / 3, data + size});
    skimmer.feed({padding.data(), padding.data() + padding.size()});
  }

  // As a file.
  const std::vector<int64_t> bounds = split_frames({data, data + size});
  std::vector<Bytes> frames{{data, data + size}};
  for (size_t at = 1; at < bounds.size(); ++at) {
    frames.push_back({data + bounds[at - 1], data + bounds[at]});
  }
  find_header({data, data + size}, size % 7);
  parse_records(frames, std::nullopt);

  // As a payload, with the right checksums, which a fuzzer would not guess.
  std::vector<uint8_t> frame(size + kFrameOverhead);
  const uint64_t length = size;
  std::memcpy(frame.data(), &length, 8);
  const uint32_t sums[] = {masked_crc({frame.data(), frame.data() + 8}),
                           masked_crc({data, data + size})};
  std::memcpy(frame.data() + 8, &sums[0], 4);
  std::copy(data, data + size, frame.begin() + kHeaderSize);
  std::memcpy(frame.data() + kHeaderSize + size, &sums[1], 4);
  // The input before this one comes first, so that this one meets a predicted layout.
  static std::vector<uint8_t> previous = frame;
  const std::vector<uint8_t> first = std::exchange(previous, frame);
  frames.assign(3, {frame.data(), frame.data() + frame.size()});
  frames[0] = {first.data(), first.data() + first.size()};
  if (!is_intact(frames[1])) std::abort();
  parse_records(frames, std::nullopt);
  parse_records(frames, KeyTable({"a"}));
  static const std::vector<RandomWalker> walkers(64);
  for (size_t turn = 0; turn < 4; ++turn) {
    const RandomWalker& walker = walkers[(size + 17 * turn) % walkers.size()];
    walker.check(frames);
    walker.check({frames[1]});
  }
  for (size_t turn = 0; turn < 6; ++turn) {
    const ColumnParser& chosen = parser(sums[1] + 128 * (turn / 2) + turn % 2);
    cpu::allow_vector = false;
    const std::vector<uint32_t> scalar = digest(chosen, frames);
    cpu::allow_vector = true;
    cpu::allow_wide = (size + turn) % 2;
    if (digest(chosen, frames) != scalar) std::abort();
  }

  // Rows of single numbers go in groups after a run of matches, and only with vectors.
  static const ColumnParser numbers({{"a", kInt, false, false, false, 1, "\x1a\x03\x0a\x01z"},
                                     {"b", kFloat, false, false, false, 1, "\x12\x06\x0a\x04zzzz"}});
  frames.assign(28, frames[1]);
  frames[24 + size % 4] = {first.data(), first.data() + first.size()};
  cpu::allow_vector = false;
  const std::vector<uint32_t> singly = digest(numbers, frames);
  cpu::allow_vector = true;
  if (digest(numbers, frames) != singly) std::abort();
  return 0;
}
