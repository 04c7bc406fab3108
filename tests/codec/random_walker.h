// A walker for a made-up schema, and a check of what it returns. Each is different from the last.
#pragma once

#include <cstdlib>
#include <random>

#include "crc32c.h"
#include "walker_tables.h"

namespace tfs {

class RandomWalker {
 public:
  RandomWalker() {
    add_node(0, false);
    walker_ = std::make_unique<Walker>(nodes_, defaults_);
  }

  // Aborts unless all levels agree on their lengths.
  void check(const std::vector<Bytes>& frames) const {
    const Walked walked = walker_->walk(frames);
    if (walked.faults.empty()) check(walked, 0, frames.size());
  }

 private:
  static uint32_t below(uint32_t count) {
    static std::mt19937 random(0);
    return random() % count;
  }

  uint32_t add_node(int depth, bool is_entry) {
    const auto index = static_cast<uint32_t>(nodes_.size());
    nodes_.emplace_back();
    for (const uint32_t number : {1, 2, 3, 4, 17}) {
      if (is_entry && number > 2) break;
      FieldSpec field{number, FieldType(1 + below(18)), !is_entry && below(2), -1, {}, {}};
      if (depth < 3 && below(2)) field.type = FieldType::kMessage;
      if (is_entry && number == 1) field.type = below(2) ? FieldType::kString : FieldType::kBool;
      if (field.type == FieldType::kEnum) field.known = {0, 1};
      if (!is_entry && !field.is_repeated && below(2)) field.oneof = below(2);
      const bool is_map = field.type == FieldType::kMessage && field.is_repeated && below(2);
      for (uint32_t left = below(3); left; --left) add_target(field, depth, is_map);
      nodes_[index].push_back(field);
    }
    return index;
  }

  void add_target(FieldSpec& field, int depth, bool is_map) {
    if (is_map) {
      const Target::Role role = below(2) ? Target::kEntry : Target::kEntries;
      field.targets.push_back({role, add_node(depth + 1, true), std::string(below(2), 'a')});
    } else if (is_message(field.type) && depth < 3 && below(4)) {
      field.targets.push_back({Target::kInside, add_node(depth + 1, false), ""});
    } else {
      field.targets.push_back({Target::kValues, static_cast<uint32_t>(defaults_.size()), ""});
      defaults_.emplace_back(is_number(field.type) ? value_size(field.type) : 3, 'z');
    }
  }

  // The number of values in so many rows.
  static size_t count_in(const Values& bounds, size_t rows) {
    const auto* const first = reinterpret_cast<const int64_t*>(bounds.data());
    if (bounds.size() != 8 * (rows + 1) || !std::is_sorted(first, first + rows + 1)) std::abort();
    return first[rows];
  }

  void check(const Walked& walked, uint32_t node, size_t rows) const {
    for (const FieldSpec& field : nodes_[node]) {
      for (const auto& [role, index, key] : field.targets) {
        const auto& bounds = role == Target::kValues ? walked.column_bounds : walked.node_bounds;
        const bool is_list = field.is_repeated && role != Target::kEntry;
        const size_t count = is_list ? count_in(bounds[index], rows) : rows;
        if (role != Target::kValues) {
          check(walked, index, count);
          continue;
        }
        const Values& column = walked.columns[index];
        if (column.size() != count * value_size(field.type)) std::abort();
        // Reads each string, so that the sanitizers see a pointer that strays.
        for (size_t at = 0; !is_number(field.type) && at < count; ++at) {
          crc32c(load<Bytes>(column.data() + at * sizeof(Bytes)));
        }
      }
    }
  }

  std::vector<NodeSpec> nodes_;
  std::vector<std::string> defaults_;
  std::unique_ptr<Walker> walker_;
};

}  // namespace tfs
