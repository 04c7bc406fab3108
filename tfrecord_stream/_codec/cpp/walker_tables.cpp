#include "walker_tables.h"

#include <stdexcept>

namespace tfs {
namespace {

using Tables = Walker::Tables;
using Op = Tables::Op;

void require(bool is_valid) {
  if (!is_valid) throw std::invalid_argument("the walker's tables are invalid");
}

template <typename T>
void extend(std::vector<T>& values, const std::vector<T>& more) {
  values.insert(values.end(), more.begin(), more.end());
}

Op skipping(wire::Type type) {
  return type == wire::kFixed64     ? Op::kSkip8
         : type == wire::kFixed32   ? Op::kSkip4
         : type == wire::kVarint    ? Op::kSkipVarint
         : type == wire::kDelimited ? Op::kSkipDelimited
                                    : Op::kGeneral;
}

Op reading(const FieldSpec& field, const Target& target, const Tables& tables) {
  const wire::Type type = wire_type_of(field.type);
  if (target.role == Target::kInside && field.is_repeated && type == wire::kDelimited) {
    return tables.nodes[target.index].deferred.empty() ? Op::kElement : Op::kGeneral;
  }
  if (field.is_repeated || !is_number(field.type) || !field.known.empty()) return Op::kGeneral;
  return type == wire::kFixed64 ? Op::kSet8 : type == wire::kFixed32 ? Op::kSet4 : Op::kSetVarint;
}

}  // namespace

const FieldSpec* Tables::Node::find(uint32_t number) const {
  const auto found = std::lower_bound(fields.begin(), fields.end(), number,
                                      [](const FieldSpec& each, uint32_t n) { return each.number < n; });
  return found != fields.end() && found->number == number ? &*found : nullptr;
}

Tables::Tables(std::vector<NodeSpec> specs, std::vector<std::string> given)
    : nodes(specs.size()),
      defaults(std::move(given)),
      value_sizes(defaults.size()),
      deferred_of_column(defaults.size()),
      deferred_of_node(specs.size()) {
  for (size_t node = 0; node < specs.size(); ++node) nodes[node].fields = std::move(specs[node]);
  std::vector<bool> is_used(nodes.size());
  compile(0, 0, is_used);
  require(std::find(value_sizes.begin(), value_sizes.end(), 0u) == value_sizes.end());
}

void Tables::compile(uint32_t number, int depth, std::vector<bool>& is_used) {
  require(number < nodes.size() && !is_used[number] && depth <= wire::kMostDepth);
  is_used[number] = true;
  Node& node = nodes[number];
  std::sort(node.fields.begin(), node.fields.end(),
            [](const FieldSpec& a, const FieldSpec& b) { return a.number < b.number; });
  // A oneof matters only if one of its members is read.
  std::vector<bool> is_read(node.fields.size());
  for (FieldSpec& field : node.fields) {
    require(field.oneof < static_cast<int>(is_read.size()) && (field.oneof < 0 || !field.is_repeated));
    if (field.oneof >= 0 && !field.targets.empty()) is_read[field.oneof] = true;
    std::sort(field.known.begin(), field.known.end());
  }
  node.first_oneof = oneof_count;
  for (uint32_t oneof = 0; oneof < is_read.size(); ++oneof) {
    if (is_read[oneof]) node.oneofs.push_back(node.first_oneof + oneof);
  }
  oneof_count += static_cast<uint32_t>(is_read.size());

  for (uint32_t tag = 8; tag < 128; ++tag) node.by_short_tag[tag].op = skipping(wire::Type(tag & 7));
  for (FieldSpec& field : node.fields) {
    if (field.oneof >= 0 && !is_read[field.oneof]) field.oneof = -1;
    for (const Target& target : field.targets) {
      if (target.role != Target::kValues) compile(target.index, depth + 1, is_used);
      compile(node, field, target);
    }
    if (field.number >= 16) continue;
    for (uint32_t type = 0; type < 8; ++type) {
      node.by_short_tag[field.number << 3 | type] = {Op::kGeneral, field.type, 0};
    }
    if (field.oneof >= 0 || field.targets.size() > 1) continue;
    Action& action = node.by_short_tag[wire::tag(field.number, wire_type_of(field.type))];
    action.op = field.targets.empty() ? skipping(wire_type_of(field.type))
                                      : reading(field, field.targets[0], *this);
    action.index = field.targets.empty() ? 0 : field.targets[0].index;
  }
}

void Tables::compile(Node& node, const FieldSpec& field, const Target& target) {
  const auto defer = [&](std::vector<uint32_t>& places) {
    node.deferred.push_back(places[target.index] = static_cast<uint32_t>(deferred.size()));
    deferred.push_back(&target);
  };
  if (target.role == Target::kValues) {
    require(target.index < defaults.size() && !value_sizes[target.index]);
    const auto size = value_sizes[target.index] = static_cast<uint32_t>(value_size(field.type));
    if (field.is_repeated) return node.lists.push_back(target.index);
    const std::string& initial = defaults[target.index];
    const auto* const data = reinterpret_cast<const uint8_t*>(initial.data());
    const Bytes string{data, data + initial.size()};
    require(!is_number(field.type) || initial.size() == size);
    Single& single = node.singles.emplace_back(Single{target.index, size, {}});
    std::memcpy(single.initial, is_number(field.type) ? static_cast<const void*>(data) : &string, size);
    if (is_message(field.type)) defer(deferred_of_column);
    return;
  }
  const Node& inner = nodes[target.index];
  require(is_message(field.type));
  require(target.role == Target::kInside || (field.is_repeated && inner.find(1) && inner.find(2)));
  if (target.role == Target::kEntries) defer(deferred_of_node);
  if (field.is_repeated && target.role != Target::kEntry) {
    return node.repeated_nodes.push_back(target.index);
  }
  extend(node.singles, inner.singles);
  extend(node.lists, inner.lists);
  extend(node.repeated_nodes, inner.repeated_nodes);
  extend(node.oneofs, inner.oneofs);
  extend(node.deferred, inner.deferred);
}

}  // namespace tfs
