// Writes Examples and SequenceExamples as TFRecord frames. encoding.py documents what they hold.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "values.h"

namespace tfs {

enum class Number { kBool, kInt8, kUint8, kInt16, kUint16, kInt32, kUint32, kInt64, kFloat32 };

constexpr size_t size_of(Number type) {
  constexpr size_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 4};
  return sizes[static_cast<int>(type)];
}

// The content of one Feature: numbers as they are on the wire, or byte strings.
struct Cell {
  Kind kind = kNone;
  Bytes packed;
  const Bytes* strings = nullptr;
  size_t count = 0;  // Of the strings.
};

// Appends frames to `out`. Not thread-safe. A record is written as
//   begin_record, feature..., [begin_lists, (begin_list, step..., end_list)...], end_record.
class FrameWriter {
 public:
  Values out;

  void begin_record();
  void feature(Bytes key, const Cell& cell);
  void begin_lists();
  void begin_list(Bytes key);
  void step(const Cell& cell);
  void end_list();
  void end_record();

  // The result is valid until the next call. The numbers need not be aligned.
  Cell numbers(Number type, const uint8_t* first, size_t count);

 private:
  // A message whose length is not known when it starts. It gets as many bytes for that as the one
  // before it needed, and is moved if that was wrong.
  struct Message {
    size_t start = 0;
    size_t width = 2;
  };

  void open(uint8_t tag, Message& message);
  void close(Message& message);
  void head(uint8_t tag, size_t length);
  void content(const Cell& cell, size_t list_size);

  Values varints_;
  size_t record_ = 0;
  Message features_, lists_, entry_, steps_;
  bool has_lists_ = false;
};

// Integers that the caller owns, or none.
struct Integers {
  const int64_t* data = nullptr;
  size_t size = 0;
};

struct SourceColumn {
  std::string key;
  Number type = Number::kUint8;
  Bytes values;
  // `width` counts where there are no bounds for the cells.
  size_t width = 1;
  std::optional<Integers> strings, cells, steps, places;
};

struct EncodedFrames {
  Values frames;
  Values bounds;  // int64
};

// Safe to use from several threads at once. Every bound is checked when it is read, so even arrays
// that change meanwhile lead to no stray access.
class ColumnEncoder {
 public:
  explicit ColumnEncoder(std::vector<SourceColumn> columns);

  // Throws std::out_of_range.
  EncodedFrames encode(size_t start, size_t stop) const;

 private:
  // A single number under a short key is most of a table. Its entry starts in one of a few ways.
  static constexpr size_t kHeadRoom = 32;
  struct Single {
    size_t count = 0;  // The values that can take this way: all, or none.
    size_t value_size = 0, head_size = 0;
    // By the number's size on the wire, less one.
    std::array<std::array<uint8_t, kHeadRoom>, 10> heads{};
  };

  static Single single_of(const SourceColumn& column);

  std::vector<SourceColumn> features_, lists_;
  std::vector<Single> singles_;  // For each of `features_`.
};

}  // namespace tfs
