#include "example.h"

namespace tfs {
namespace {

using wire::Field;

bool append_list(Kind kind, Bytes list, Values& out) {
  return wire::for_each_field(list, 1, [&](const Field& field) {
    const bool is_delimited = field.tag == wire::tag(1, wire::kDelimited);
    if (kind == kInt && (is_delimited || field.tag == wire::tag(1, wire::kVarint))) {
      return append_varints(field.body, out);
    }
    if (kind == kFloat && (is_delimited || field.tag == wire::tag(1, wire::kFixed32))) {
      if (field.body.size() % sizeof(float)) return false;
      out.append(field.body);
    } else if (kind == kBytes && is_delimited) {
      out.push(field.body);
    }
    return true;
  });
}

}  // namespace

bool read_unusual_entry(Bytes entry, Bytes& key, Evidence& evidence) {
  key = {entry.begin, entry.begin};
  return wire::for_each_field(entry, 2, [&](const Field& field) {
    if (field.tag == wire::tag(1, wire::kDelimited)) {
      key = field.body;
      return wire::is_utf8(key);
    }
    const bool is_value = field.tag == wire::tag(2, wire::kDelimited);
    (is_value ? evidence.has_values : evidence.has_unknown_fields) = true;
    return true;
  });
}

bool read_feature(const Stored& feature, Kind wanted, Values& out, Kind& kind) {
  const size_t start = out.size();
  kind = kNone;
  return feature.for_each_part([&](Bytes part) {
    return wire::for_each_field(part, 0, [&](const Field& field) {
      if ((field.tag & 7) != wire::kDelimited || field.tag >> 3 > kInt) return true;
      const Kind found = static_cast<Kind>(field.tag >> 3);
      if (found != kind) out.truncate(start);  // The last member of a oneof wins.
      kind = found;
      if (wanted == kNone || kind == wanted) return append_list(kind, field.body, out);
      Values unwanted;
      return append_list(kind, field.body, unwanted);
    });
  });
}

}  // namespace tfs
