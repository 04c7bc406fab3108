// Each message starts with a default in every column, which its fields then overwrite. So the last
// value wins, and the parts of a split message merge, without any further work.
#include "walker.h"

#include <unordered_map>

#include "example.h"
#include "framing.h"
#include "varints.h"
#include "walker_layout.h"

namespace tfs {
namespace {

using Tables = Walker::Tables;
using Node = Tables::Node;
using Op = Tables::Op;

// Of a field whose wire type is right.
uint64_t number_in(FieldType type, Bytes body) {
  uint64_t bits = 0;
  if (wire_type_of(type) != wire::kVarint) {
    std::memcpy(&bits, body.begin, body.size());
    return bits;
  }
  wire::take_varint(body, bits);
  return from_varint(type, bits);
}

bool is_known(const FieldSpec& field, uint64_t bits) {
  return field.known.empty() ||
         std::binary_search(field.known.begin(), field.known.end(), static_cast<int32_t>(bits));
}

TFS_INLINE void store(uint8_t* at, uint64_t bits, size_t size) {
  if (size == 1) return void(*at = static_cast<uint8_t>(bits));
  size == 4 ? std::memcpy(at, &bits, 4) : std::memcpy(at, &bits, 8);
}

TFS_INLINE int64_t& last_bound(Values& bounds) {
  return reinterpret_cast<int64_t*>(bounds.data() + bounds.size())[-1];
}

// Keeps so many rows, and says how many values those have.
int64_t keep_rows(Values& bounds, size_t rows) {
  bounds.truncate((rows + 1) * sizeof(int64_t));
  return last_bound(bounds);
}

// One call's columns, as they grow.
class Walk {
 public:
  Walk(const Tables& tables, Walked& out)
      : tables_(tables), out_(out), cases_(tables.oneof_count), parts_(tables.deferred.size()) {
    out.columns.resize(tables.defaults.size());
    out.column_bounds.resize(tables.defaults.size());
    out.node_bounds.resize(tables.nodes.size());
    for (const Node& node : tables.nodes) {
      layouts_.emplace_back(Layout::suits(node) ? Layout::kLongest + 1 : 0);
      for (const uint32_t column : node.lists) start(out.column_bounds[column]);
      for (const uint32_t inner : node.repeated_nodes) start(out.node_bounds[inner]);
    }
    columns_ = out.columns.data();
  }

  // Adds a row whether or not it succeeds.
  bool record(Bytes payload) {
    begin(tables_.nodes[0]);
    return read(0, payload, 0) && finish(tables_.nodes[0], 0) && is_plausible(payload);
  }

  WalkFault fault;

 private:
  static void start(Values& bounds) {
    if (!bounds.size()) bounds.push<int64_t>(0);
  }

  TFS_NOINLINE bool fail(WalkFault::Cause cause, uint32_t node, uint32_t field) {
    fault = {0, cause, node, field};
    return false;
  }

  TFS_INLINE void begin(const Node& node) {
    for (const Tables::Single& single : node.singles) {
      Values& column = columns_[single.column];
      std::memcpy(column.room<uint8_t>(sizeof single.initial), single.initial, sizeof single.initial);
      column.grow(single.size);
    }
    for (const uint32_t column : node.lists) add_row(out_.column_bounds[column]);
    for (const uint32_t inner : node.repeated_nodes) add_row(out_.node_bounds[inner]);
    for (const uint32_t oneof : node.oneofs) cases_[oneof] = nullptr;
    for (const uint32_t deferred : node.deferred) parts_[deferred].clear();
  }

  static void add_row(Values& bounds) { bounds.push<int64_t>(last_bound(bounds)); }

  // Takes back the node's last messages.
  void drop(const Node& node, size_t count) {
    const auto left = [count](Values& bounds) { return bounds.size() / sizeof(int64_t) - 1 - count; };
    for (const Tables::Single& single : node.singles) {
      columns_[single.column].truncate(columns_[single.column].size() - count * single.size);
    }
    for (const uint32_t column : node.lists) {
      Values& bounds = out_.column_bounds[column];
      columns_[column].truncate(keep_rows(bounds, left(bounds)) * tables_.value_sizes[column]);
    }
    for (const uint32_t inner : node.repeated_nodes) {
      Values& bounds = out_.node_bounds[inner];
      const int64_t before = last_bound(bounds);
      drop(tables_.nodes[inner], before - keep_rows(bounds, left(bounds)));
    }
  }

  void restart(const Node& node) {
    drop(node, 1);
    begin(node);
  }

  TFS_INLINE bool take_by_layout(uint32_t node, Bytes message) {
    auto& by_size = layouts_[node];
    if (message.size() >= by_size.size()) return false;
    std::unique_ptr<Layout>& layout = by_size[message.size()];
    if (!layout) layout = std::make_unique<Layout>(tables_.nodes[node], message);
    return layout->take(message, columns_);
  }

  // The hot loop. It is a template so that its innermost use needs no call.
  template <bool kIsInner>
  TFS_INLINE bool read_fields(uint32_t number, Bytes from, int depth) {
    const Node& node = tables_.nodes[number];
    while (!from.empty()) {
      const uint8_t tag = *from.begin;
      const Tables::Action action = node.by_short_tag[tag < 0x80 ? tag : 0];
      Bytes rest{from.begin + 1, from.end}, body;
      uint64_t bits;
      bool is_read = false;
      switch (action.op) {
        case Op::kSkip8:
          is_read = wire::take_bytes(rest, 8, body);
          break;
        case Op::kSkip4:
          is_read = wire::take_bytes(rest, 4, body);
          break;
        case Op::kSkipVarint:
          is_read = wire::take_varint(rest, bits);
          break;
        case Op::kSkipDelimited:
          is_read = wire::take_delimited(rest, body);
          break;
        case Op::kSet8:
          if ((is_read = wire::take_bytes(rest, 8, body))) std::memcpy(last(action.index, 8), body.begin, 8);
          break;
        case Op::kSet4:
          if ((is_read = wire::take_bytes(rest, 4, body))) std::memcpy(last(action.index, 4), body.begin, 4);
          break;
        case Op::kSetVarint:
          if ((is_read = wire::take_varint(rest, bits))) {
            const size_t size = tables_.value_sizes[action.index];
            store(last(action.index, size), from_varint(action.type, bits), size);
          }
          break;
        case Op::kElement:
          if ((is_read = wire::take_delimited(rest, body))) {
            ++last_bound(out_.node_bounds[action.index]);
            if (rest.size() >= Layout::kWord && take_by_layout(action.index, body)) break;
            begin(tables_.nodes[action.index]);
            if constexpr (kIsInner) {
              if (!read(action.index, body, depth + 1)) return false;
            } else {
              if (!read_fields<true>(action.index, body, depth + 1)) return false;
            }
          }
          break;
        case Op::kGeneral:
          break;
      }
      if (TFS_LIKELY(is_read)) {
        from.begin = rest.begin;
      } else if (!(from.begin = read_field(number, from, depth))) {
        return false;
      }
    }
    return true;
  }

  TFS_NOINLINE bool read(uint32_t node, Bytes from, int depth) {
    return read_fields<false>(node, from, depth);
  }

  TFS_INLINE uint8_t* last(uint32_t column, size_t size) {
    return columns_[column].data() + columns_[column].size() - size;
  }

  // Any one field. It returns what follows that, or null.
  TFS_NOINLINE const uint8_t* read_field(uint32_t number, Bytes from, int depth) {
    const Node& node = tables_.nodes[number];
    const Bytes whole = from;
    wire::Field found{};
    if (!wire::take_field(from, found, depth) || (found.tag & 7) == wire::kGroupEnd) {
      const bool is_deep = (found.tag & 7) == wire::kGroupStart && nests_too_deeply(whole, depth);
      fail(is_deep ? WalkFault::kTooDeep : WalkFault::kMalformed, number, found.tag >> 3);
      return nullptr;
    }
    const FieldSpec* const field = node.find(found.tag >> 3);
    if (!field) return from.begin;
    const uint32_t type = found.tag & 7;
    const bool is_packed = type == wire::kDelimited && field->is_repeated && is_number(field->type);
    if (type != wire_type_of(field->type) && !is_packed) {
      fail(WalkFault::kWireType, number, field->number);
      return nullptr;
    }
    if (is_packed) return read_packed(number, *field, found.body) ? from.begin : nullptr;
    const uint64_t bits = is_number(field->type) ? number_in(field->type, found.body) : 0;
    if (!is_known(*field, bits)) return from.begin;
    if (field->oneof >= 0) choose(cases_[node.first_oneof + field->oneof], *field);
    for (const Target& target : field->targets) {
      if (target.role == Target::kValues) {
        set(*field, target.index, bits, found.body);
      } else if (!enter(*field, target, found.body, depth + 1)) {
        return nullptr;
      }
    }
    return from.begin;
  }

  static bool nests_too_deeply(Bytes from, int depth) {
    wire::Field field;
    for (Bytes rest = from; depth <= wire::kMostDepth; from = rest) {
      uint64_t tag;
      if (!wire::take_varint(rest, tag, 5)) return false;
      depth += ((tag & 7) == wire::kGroupStart) - ((tag & 7) == wire::kGroupEnd);
      if ((tag & 7) != wire::kGroupStart && !wire::take_field(rest = from, field, 0)) return false;
    }
    return true;
  }

  // Another member of a oneof takes the place of the last.
  void choose(const FieldSpec*& current, const FieldSpec& field) {
    const FieldSpec* const before = std::exchange(current, &field);
    if (!before || before == &field) return;
    for (const Target& target : before->targets) {
      if (target.role != Target::kValues) {
        restart(tables_.nodes[target.index]);
        continue;
      }
      const std::string& initial = tables_.defaults[target.index];
      const auto* const data = reinterpret_cast<const uint8_t*>(initial.data());
      if (is_number(before->type)) {
        std::memcpy(last(target.index, initial.size()), data, initial.size());
      } else {
        set_string(target.index, {data, data + initial.size()});
        if (is_message(before->type)) parts_[tables_.deferred_of_column[target.index]].clear();
      }
    }
  }

  void set(const FieldSpec& field, uint32_t column, uint64_t bits, Bytes body) {
    const size_t size = tables_.value_sizes[column];
    if (field.is_repeated) {
      columns_[column].room<uint8_t>(size);
      columns_[column].grow(size);
      ++last_bound(out_.column_bounds[column]);
    } else if (is_message(field.type)) {
      parts_[tables_.deferred_of_column[column]].push_back(body);
    }
    is_number(field.type) ? store(last(column, size), bits, size) : set_string(column, body);
  }

  void set_string(uint32_t column, Bytes string) {
    std::memcpy(last(column, sizeof string), &string, sizeof string);
  }

  bool read_packed(uint32_t node, const FieldSpec& field, Bytes packed) {
    const size_t size = value_size(field.type);
    const bool is_fixed = wire_type_of(field.type) != wire::kVarint;
    if (is_fixed ? packed.size() % size : !packed.empty() && packed.end[-1] >= 0x80) {
      return fail(WalkFault::kMalformed, node, field.number);
    }
    if (field.targets.empty()) return true;
    const int64_t *first = nullptr, *end = nullptr;
    if (!is_fixed) {
      int64_t* const room = varints_.room<int64_t>(packed.size() + kVarintSlack);
      if (!(end = decode_varints(packed, room, false))) return fail(WalkFault::kMalformed, node, field.number);
      first = room;
    }
    for (const Target& target : field.targets) {
      Values& column = columns_[target.index];
      if (is_fixed) {
        column.append(packed);
      } else {
        uint8_t* const start = column.room<uint8_t>((end - first) * size);
        uint8_t* at = start;
        for (const int64_t* bits = first; bits < end; ++bits) {
          store(at, from_varint(field.type, *bits), size);
          at += is_known(field, *bits) ? size : 0;
        }
        column.grow(at - start);
      }
      last_bound(out_.column_bounds[target.index]) = column.size() / size;
    }
    return true;
  }

  bool enter(const FieldSpec& field, const Target& target, Bytes body, int depth) {
    if (target.role == Target::kEntries) {
      parts_[tables_.deferred_of_node[target.index]].push_back(body);
      return true;
    }
    if (target.role == Target::kEntry) {
      bool is_wanted;
      if (!read_key(target.index, body, depth, is_wanted)) return false;
      if (!is_wanted || key_ != target.key) return true;
      restart(tables_.nodes[target.index]);
      // A column's default is for an absent entry. One without a value holds zero.
      const FieldSpec& value = *tables_.nodes[target.index].find(2);
      for (const Target& own : value.targets) {
        if (own.role == Target::kValues) set(value, own.index, 0, {body.begin, body.begin});
      }
    } else if (field.is_repeated) {
      return add_element(target.index, body, depth);
    }
    return read(target.index, body, depth);
  }

  bool add_element(uint32_t node, Bytes body, int depth) {
    ++last_bound(out_.node_bounds[node]);
    begin(tables_.nodes[node]);
    return read(node, body, depth) && finish(tables_.nodes[node], depth);
  }

  // Puts an entry's key into `key_`. One whose value a closed enum lacks is not wanted.
  bool read_key(uint32_t node, Bytes entry, int depth, bool& is_wanted) {
    const FieldSpec &key = *tables_.nodes[node].find(1), &value = *tables_.nodes[node].find(2);
    Bytes stored;
    is_wanted = true;
    const bool is_valid = wire::for_each_field(entry, depth, [&](const wire::Field& field) {
      if (field.tag == wire::tag(1, wire_type_of(key.type))) stored = field.body;
      if (field.tag == wire::tag(2, wire::kVarint) && !value.known.empty()) {
        is_wanted &= is_known(value, number_in(value.type, field.body));
      }
      return true;
    });
    if (is_number(key.type)) {
      const uint64_t bits = stored.empty() ? 0 : number_in(key.type, stored);
      key_.assign(reinterpret_cast<const char*>(&bits), value_size(key.type));
    } else {
      key_.assign(stored.begin, stored.end);
    }
    return is_valid || fail(WalkFault::kMalformed, node, 0);
  }

  // Once no further part of the node's message can come.
  bool finish(const Node& node, int depth) {
    for (const uint32_t number : node.deferred) {
      const Target& target = *tables_.deferred[number];
      const std::vector<Bytes>& parts = parts_[number];
      if (target.role == Target::kEntries) {
        if (!add_entries(target.index, parts, depth + 1)) return false;
      } else if (parts.size() > 1) {
        std::string& merged = *out_.merged.emplace_back(std::make_unique<std::string>());
        for (const Bytes part : parts) merged.append(part.begin, part.end);
        const auto* const data = reinterpret_cast<const uint8_t*>(merged.data());
        set_string(target.index, {data, data + merged.size()});
      }
    }
    return true;
  }

  // In the order in which their keys first came, each with its last value.
  bool add_entries(uint32_t node, const std::vector<Bytes>& all, int depth) {
    std::unordered_map<std::string, size_t> places;
    std::vector<Bytes> entries;
    for (const Bytes entry : all) {
      bool is_wanted;
      if (!read_key(node, entry, depth, is_wanted)) return false;
      if (!is_wanted) continue;
      const auto [found, is_new] = places.emplace(key_, entries.size());
      (is_new ? entries.emplace_back() : entries[found->second]) = entry;
    }
    return std::all_of(entries.begin(), entries.end(),
                       [&](Bytes entry) { return add_element(node, entry, depth); });
  }

  // Protobuf would take nearly any bytes for a message all of whose fields are absent.
  bool is_plausible(Bytes payload) {
    const Node& root = tables_.nodes[0];
    const FieldSpec* const first = root.find(1);
    bool has_declared = payload.empty(), has_others = false;
    wire::for_each_field(payload, 0, [&](const wire::Field& field) {
      has_declared |= root.find(field.tag >> 3) != nullptr;
      has_others |= field.tag != wire::tag(1, wire::kDelimited);
      return !(has_declared && has_others);
    });
    // The features of an Example can pass for packed numbers.
    const bool is_example =
        has_declared && !has_others && first && is_number(first->type) && holds_features(payload);
    return (has_declared && !is_example) || fail(WalkFault::kOtherMessage, 0, 0);
  }

  static bool holds_features(Bytes payload) {
    bool has_values = false;
    return for_each_entry(payload, [&](bool, Bytes key, const Stored& stored) {
      has_values = !key.empty() && !stored.is_whole_entry && !stored.bytes.empty();
      return has_values;
    }) && has_values;
  }

  const Tables& tables_;
  Walked& out_;
  Values* columns_;
  std::vector<const FieldSpec*> cases_;    // The member that each oneof holds.
  std::vector<std::vector<Bytes>> parts_;  // What each deferred target has collected.
  std::vector<std::vector<std::unique_ptr<Layout>>> layouts_;  // By node and size.
  Values varints_;
  std::string key_;
};

}  // namespace

Walker::Walker(std::vector<NodeSpec> nodes, std::vector<std::string> defaults)
    : tables_(std::make_unique<Tables>(std::move(nodes), std::move(defaults))) {}

Walker::~Walker() = default;

Walked Walker::walk(const std::vector<Bytes>& frames) const {
  Walked walked;
  Walk walk(*tables_, walked);
  size_t bytes = 0, bytes_done = 0;
  for (const Bytes frame : frames) bytes += frame.size();
  for (size_t row = 0; row < frames.size(); ++row) {
    walk.fault = {};
    if (!is_intact(frames[row]) || !walk.record(payload_of(frames[row]))) {
      walk.fault.row = static_cast<int64_t>(row);
      walked.faults.push_back(walk.fault);
    }
    // Reserves what the columns are heading for, which saves copying them as they grow.
    const bool was_short = bytes_done < bytes / 16;
    if ((bytes_done += frames[row].size()) < bytes / 16 || !was_short) continue;
    for (Values& column : walked.columns) {
      column.room<uint8_t>(static_cast<size_t>(1.125 * column.size() * (bytes - bytes_done) / bytes_done));
    }
  }
  return walked;
}

}  // namespace tfs
