#include "framing.h"

#include "crc32c.h"

namespace tfs {
namespace {

bool is_header(const uint8_t* at) { return masked_crc({at, at + 8}) == load<uint32_t>(at + 8); }

}  // namespace

std::vector<int64_t> split_frames(Bytes data) {
  std::vector<int64_t> bounds{0};
  size_t offset = 0;
  while (data.size() - offset >= kFrameOverhead && is_header(data.begin + offset)) {
    const uint64_t length = load<uint64_t>(data.begin + offset);
    if (length > data.size() - offset - kFrameOverhead) break;
    offset += length + kFrameOverhead;
    bounds.push_back(static_cast<int64_t>(offset));
  }
  return bounds;
}

void tabulate(const int64_t* bounds, size_t count, const int64_t* facts, Values& table) {
  const int64_t buffer = facts[0], start = facts[1], file = facts[3], offset = facts[5];
  int64_t* row = table.room<int64_t>(6 * count);
  for (int64_t record = facts[4]; count--; ++bounds, ++record, row += 6) {
    const int64_t cells[] = {buffer, start + bounds[0], bounds[1] - bounds[0],
                             file,   record,            offset + bounds[0]};
    std::memcpy(row, cells, sizeof cells);
    table.grow(sizeof cells);
  }
}

int64_t find_header(Bytes data, size_t start) {
  if (data.size() < kHeaderSize) return -1;
  for (size_t offset = start; offset <= data.size() - kHeaderSize; ++offset) {
    if (is_header(data.begin + offset)) return static_cast<int64_t>(offset);
  }
  return -1;
}

bool is_framed(Bytes frame) {
  return frame.size() >= kFrameOverhead && is_header(frame.begin) &&
         load<uint64_t>(frame.begin) == frame.size() - kFrameOverhead;
}

bool is_intact(Bytes frame) {
  return is_framed(frame) && masked_crc(payload_of(frame)) == load<uint32_t>(frame.end - 4);
}

void append_frame(Bytes payload, Values& frames) {
  uint8_t* const at = frames.room<uint8_t>(payload.size() + kFrameOverhead);
  const uint64_t size = payload.size();
  std::memcpy(at, &size, sizeof size);
  const uint32_t sums[] = {masked_crc({at, at + sizeof size}), masked_crc(payload)};
  std::memcpy(at + sizeof size, &sums[0], 4);
  if (size) std::memcpy(at + kHeaderSize, payload.begin, size);
  std::memcpy(at + kHeaderSize + size, &sums[1], 4);
  frames.grow(size + kFrameOverhead);
}

}  // namespace tfs
