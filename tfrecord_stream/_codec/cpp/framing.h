// TFRecord frames: length, its checksum, payload, its checksum. Safe to call from any thread.
#pragma once

#include <vector>

#include "values.h"

namespace tfs {

constexpr size_t kHeaderSize = 12;
constexpr size_t kFrameOverhead = 16;

// The offsets that bound the whole frames at the start of `data`, beginning with 0. It stops at a
// header that fails its checksum, and does not check payloads.
std::vector<int64_t> split_frames(Bytes data);

// Appends a row of 6 for each of `count` consecutive frames. interface.py documents the columns.
void tabulate(const int64_t* bounds, size_t count, const int64_t* facts, Values& table);

// The first offset from `start` on that holds a valid header, or -1.
int64_t find_header(Bytes data, size_t start);

// Whether `frame` is exactly one frame, by its header.
bool is_framed(Bytes frame);

// Whether its payload's checksum is right too.
bool is_intact(Bytes frame);

// Appends the frame of a payload.
void append_frame(Bytes payload, Values& frames);

// Only for one that `is_framed`.
inline Bytes payload_of(Bytes frame) { return {frame.begin + kHeaderSize, frame.end - 4}; }

}  // namespace tfs
