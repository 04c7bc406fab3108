// The elements of a repeated field, such as the points of a line, mostly have their fields in the
// same places. One that matches an earlier one of its size needs no look at any tag.
#pragma once

#include "walker_tables.h"

namespace tfs {

// It reads whole words, and so needs kWord readable bytes after each message.
class Layout {
 public:
  static constexpr size_t kWord = 8, kLongest = 127;

  static bool suits(const Walker::Tables::Node& node) {
    return node.lists.empty() && node.repeated_nodes.empty() && node.oneofs.empty();
  }

  // Nothing matches it unless the message is valid, and holds only numbers or what is skipped.
  Layout(const Walker::Tables::Node& node, Bytes message) {
    using Op = Walker::Tables::Op;
    for (const auto& single : node.singles) values_.push_back({single, Value::kAbsent, 0, {}});
    uint8_t mask[kLongest + kWord] = {};  // The bits that decide where the fields lie.
    for (Bytes rest = message, body; !rest.empty();) {
      const size_t start = rest.begin - message.begin;
      const uint8_t tag = *rest.begin++;
      const auto [op, type, column] = node.by_short_tag[tag < 0x80 ? tag : 0];
      const bool is_varint = op == Op::kSetVarint || op == Op::kSkipVarint;
      uint64_t bits;
      const bool is_taken =
          op == Op::kSet8 || op == Op::kSkip8   ? wire::take_bytes(rest, 8, body)
          : op == Op::kSet4 || op == Op::kSkip4 ? wire::take_bytes(rest, 4, body)
          : op == Op::kSkipDelimited            ? wire::take_delimited(rest, body)
                                                : is_varint && wire::take_varint(rest, bits);
      if (!is_taken) return;
      const size_t end = (is_varint ? rest.begin : body.begin) - message.begin;
      std::fill(mask + start, mask + end, is_varint ? 0x80 : 0xff);
      mask[start] = 0xff;
      if (op != Op::kSet8 && op != Op::kSet4 && op != Op::kSetVarint) continue;
      for (Value& value : values_) {
        if (value.single.column != column) continue;
        value = {value.single, is_varint ? Value::kVarint : Value::kFixed, start + 1, type};
      }
    }
    for (size_t at = 0; at < message.size(); at += kWord) {
      const uint64_t bits = load<uint64_t>(mask + at);
      words_.push_back({bits, bits & load<uint64_t>(message.begin + at)});
    }
  }

  // Adds a value to each of the node's columns, if the message matches.
  TFS_INLINE bool take(Bytes message, Values* columns) const {
    if (words_.empty()) return false;
    const uint8_t* at = message.begin;
    for (const Word& word : words_) {
      if ((load<uint64_t>(at) & word.mask) != word.bits) return false;
      at += kWord;
    }
    for (const Value& value : values_) {
      Values& column = columns[value.single.column];
      uint8_t* const to = column.room<uint8_t>(sizeof value.single.initial);
      column.grow(value.single.size);
      if (value.form == Value::kFixed) {
        std::memcpy(to, message.begin + value.at, kWord);
      } else if (value.form == Value::kVarint) {
        Bytes rest{message.begin + value.at, message.end};
        uint64_t bits;
        wire::take_varint(rest, bits);
        std::memcpy(to, &(bits = from_varint(value.type, bits)), kWord);
      } else {
        std::memcpy(to, value.single.initial, sizeof value.single.initial);
      }
    }
    return true;
  }

 private:
  struct Word {
    uint64_t mask, bits;
  };

  struct Value {
    Walker::Tables::Single single;
    enum Form { kAbsent, kFixed, kVarint } form;
    size_t at;
    FieldType type;
  };

  std::vector<Word> words_;
  std::vector<Value> values_;
};

}  // namespace tfs
