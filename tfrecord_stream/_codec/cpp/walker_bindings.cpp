// `Walker` and `frame`, which exist only here. messages.py documents them.
#include "column_objects.h"
#include "columns.h"
#include "framing.h"
#include "walker.h"

namespace tfs::python {
namespace {

// What becomes of a column's values.
struct Output {
  bool holds_strings, are_framed;
  std::shared_ptr<const Ids> ids;
};

struct BoundWalker {
  BoundWalker(std::vector<NodeSpec> nodes, std::vector<std::string> defaults, std::vector<Output> all)
      : core(std::move(nodes), std::move(defaults)), outputs(std::move(all)) {}

  Walker core;
  std::vector<Output> outputs;
  BytesPool pool;
};

FieldSpec field_of(py::handle field) {
  FieldSpec spec{field.attr("number").cast<uint32_t>(), FieldType(field.attr("type").cast<uint8_t>()),
                 field.attr("is_repeated").cast<bool>(), field.attr("oneof").cast<int>(),
                 field.attr("known").cast<std::vector<int32_t>>(), {}};
  for (const py::handle target : field.attr("targets")) {
    spec.targets.push_back({Target::Role(target.attr("role").cast<uint8_t>()),
                            target.attr("place").cast<uint32_t>(),
                            target.attr("key").cast<std::string>()});
  }
  return spec;
}

std::unique_ptr<BoundWalker> make_walker(const py::iterable& nodes, const py::iterable& columns) {
  std::vector<NodeSpec> specs;
  for (const py::handle node : nodes) {
    NodeSpec& spec = specs.emplace_back();
    for (const py::handle field : node) spec.push_back(field_of(field));
  }
  std::vector<std::string> defaults;
  std::vector<Output> outputs;
  for (const py::handle column : columns) {
    defaults.push_back(column.attr("default").cast<std::string>());
    outputs.push_back({column.attr("dtype").is_none(), column.attr("is_framed").cast<bool>(),
                       make_ids(column.attr("ids"))});
  }
  return std::make_unique<BoundWalker>(std::move(specs), std::move(defaults), std::move(outputs));
}

using Pair = std::pair<Values, Values>;

// Their frames, and the bounds of those.
Pair framed(const Bytes* first, size_t count) {
  Pair made;
  size_t size = 0;
  for (size_t index = 0; index < count; ++index) size += first[index].size() + kFrameOverhead;
  made.first.room<uint8_t>(size);
  made.second.push<int64_t>(0);
  for (size_t index = 0; index < count; ++index) {
    append_frame(first[index], made.first);
    made.second.push<int64_t>(made.first.size());
  }
  return made;
}

// Their ids, and the places of those that have none.
Pair as_ids(const Ids& ids, const Bytes* first, size_t count) {
  Pair made;
  for (size_t index = 0; index < count; ++index) {
    int64_t id = 0;
    if (!ids.find(first[index], id)) made.second.push<int64_t>(index);
    made.first.push(id);
  }
  return made;
}

std::optional<Pair> converted(const Output& output, const Values& strings) {
  const auto* const first = reinterpret_cast<const Bytes*>(strings.data());
  const size_t count = strings.size() / sizeof(Bytes);
  if (output.ids) return as_ids(*output.ids, first, count);
  if (output.are_framed) return framed(first, count);
  return are_long(strings) ? std::nullopt : std::optional(join_strings(strings));
}

py::tuple take_pair(Pair& pair) {
  return py::make_tuple(take_array<uint8_t>(pair.first), take_array<int64_t>(pair.second));
}

py::list take_bounds(std::vector<Values>& all) {
  py::list taken;
  for (Values& bounds : all) taken.append(take_array<int64_t>(bounds));
  return taken;
}

py::tuple walk(BoundWalker& walker, const py::list& buffers, const Table& table) {
  const Frames frames(buffers, table);
  std::vector<std::optional<Pair>> pairs(walker.outputs.size());
  Walked walked = [&] {
    const WithoutGil released;
    Walked found = walker.core.walk(frames.all);
    for (size_t index = 0; found.faults.empty() && index < pairs.size(); ++index) {
      const Output& output = walker.outputs[index];
      if (!output.holds_strings) continue;
      if (auto pair = converted(output, found.columns[index])) pairs[index].emplace(std::move(*pair));
    }
    return found;
  }();
  py::list columns, faults;
  for (const WalkFault& fault : walked.faults) {
    faults.append(py::make_tuple(fault.row, int{fault.cause}, fault.node, fault.field));
  }
  BytesMaker maker(&walker.pool);
  for (size_t index = 0; walked.faults.empty() && index < pairs.size(); ++index) {
    Values& values = walked.columns[index];
    if (pairs[index]) {
      columns.append(take_pair(*pairs[index]));
    } else if (walker.outputs[index].holds_strings) {
      columns.append(maker.list(reinterpret_cast<const Bytes*>(values.data()), values.size() / sizeof(Bytes)));
    } else {
      columns.append(take_array<uint8_t>(values));
    }
  }
  maker.finish();
  return py::make_tuple(columns, take_bounds(walked.column_bounds), take_bounds(walked.node_bounds), faults);
}

py::tuple frame(const py::list& payloads) {
  std::deque<View> views;
  std::vector<Bytes> strings;
  for (const py::handle payload : payloads) strings.push_back(views.emplace_back(payload).bytes());
  Pair made = [&] {
    const WithoutGil released;
    return framed(strings.data(), strings.size());
  }();
  return take_pair(made);
}

}  // namespace

void bind_walker(py::module_& module) {
  module.def("frame", frame);
  py::class_<BoundWalker>(module, "Walker").def(py::init(&make_walker)).def("walk", walk);
}

}  // namespace tfs::python
