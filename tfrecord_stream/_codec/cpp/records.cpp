#include "records.h"

#include <string_view>
#include <unordered_map>

#include "example.h"
#include "framing.h"

namespace tfs {
namespace {

// The entries of one map in the order of first appearance, each with its last value.
struct Map {
  std::vector<std::pair<Bytes, Stored>> entries;
  std::unordered_map<std::string_view, size_t> indices;

  void set(Bytes key, const Stored& stored) {
    const std::string_view name(reinterpret_cast<const char*>(key.begin), key.size());
    const auto [found, is_new] = indices.emplace(name, entries.size());
    if (is_new) entries.emplace_back();
    entries[found->second] = {key, stored};
  }
};

bool append_record(Bytes payload, const std::optional<KeyTable>& wanted, ParsedRecords& parsed) {
  Map maps[2];
  const bool is_valid = for_each_entry(payload, [&](bool is_list, Bytes key, const Stored& stored) {
    if (!wanted || wanted->find(key) >= 0) maps[is_list].set(key, stored);
    return wire::is_utf8(key);
  });
  if (!is_valid) return false;

  const auto append_cell = [&](const Stored& feature) {
    if (parsed.values.size() % 8) parsed.values.push(0.0f);  // Align whatever comes next.
    ParsedRecords::Cell cell{kNone, parsed.values.size(), 0};
    if (!read_feature(feature, kNone, parsed.values, cell.kind)) return false;
    cell.end = parsed.values.size();
    parsed.cells.push_back(cell);
    return true;
  };
  for (const bool is_list : {false, true}) {
    for (const auto& [key, stored] : maps[is_list].entries) {
      if (!(is_list ? for_each_step(stored, append_cell) : append_cell(stored))) return false;
      parsed.entries.push_back({key, is_list, parsed.cells.size()});
    }
  }
  parsed.entries_ends.push_back(parsed.entries.size());
  return true;
}

}  // namespace

ParsedRecords parse_records(const std::vector<Bytes>& frames,
                            const std::optional<KeyTable>& wanted) {
  ParsedRecords parsed;
  parsed.values.room<uint8_t>(0);
  for (size_t row = 0; row < frames.size(); ++row) {
    if (!is_intact(frames[row]) || !append_record(payload_of(frames[row]), wanted, parsed)) {
      parsed.bad_rows.push_back(static_cast<int64_t>(row));
    }
  }
  return parsed;
}

}  // namespace tfs
