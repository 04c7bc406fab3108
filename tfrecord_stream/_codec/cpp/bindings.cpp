// The module `_native`. It only converts and releases the GIL; interface.py documents the functions.
#include <pybind11/stl.h>

#include "bytes_objects.h"
#include "convert.h"
#include "cpu.h"
#include "crc32c.h"
#include "framing.h"
#include "offsets.h"
#include "packing.h"
#include "permutation.h"
#include "prefetch.h"
#include "transpose.h"

namespace tfs::python {

void bind_encoder(py::module_& module);
void bind_parser(py::module_& module);
void bind_reads(py::module_& module);
void bind_skimmer(py::module_& module);
void bind_tensors(py::module_& module);
void bind_walker(py::module_& module);

namespace {

std::vector<int64_t> find_bad_frames(const std::vector<Bytes>& frames) {
  const WithoutGil released;
  std::vector<int64_t> bad_rows;
  for (size_t row = 0; row < frames.size(); ++row) {
    if (row + 3 < frames.size()) coming.expect(frames[row + 3]);
    if (!is_intact(frames[row])) bad_rows.push_back(static_cast<int64_t>(row));
  }
  return bad_rows;
}

py::tuple payloads(const py::list& buffers, const Table& table) {
  Frames frames(buffers, table);
  const std::vector<int64_t> bad_rows = find_bad_frames(frames.all);
  if (!bad_rows.empty()) frames.all.clear();
  for (Bytes& frame : frames.all) frame = payload_of(frame);
  BytesMaker maker;
  const py::list made = maker.list(frames.all.data(), frames.all.size());
  maker.finish();
  return py::make_tuple(made, bad_rows);
}

py::list strings_in(const py::object& buffer, const Table& sizes) {
  static auto* const pool = new BytesPool;  // It must not be freed after the interpreter.
  const View view(buffer);
  std::vector<Bytes> strings;
  strings.reserve(sizes.size());
  const int64_t* const size = sizes.data();
  for (int64_t index = 0, start = 0, count = sizes.size(); index < count; start += size[index++]) {
    strings.push_back(view.part(start, size[index]));
  }
  BytesMaker maker(pool);
  const py::list made = maker.list(strings.data(), strings.size());
  maker.finish();
  return made;
}

void join_into(const py::object& buffer, const py::list& parts) {
  const View target(buffer, PyBUF_WRITABLE);
  std::deque<View> views;
  int64_t size = 0;
  for (const py::handle part : parts) size += views.emplace_back(part).bytes().size();
  uint8_t* at = target.data();
  const WithoutGil released(target.part(0, size).size() >= kWorthReleasing);
  for (const View& view : views) {
    bulk_copy(at, view.bytes());
    at += view.bytes().size();
  }
}

py::array concatenate_spans(const py::list& buffers, const Table& table) {
  const Frames spans(buffers, table);
  Values joined = [&] {
    const WithoutGil released;
    return concatenate(spans.all);
  }();
  return take_array<uint8_t>(joined);
}

py::array tabulate_frames(const std::vector<Table>& bounds, const Table& facts) {
  py::ssize_t rows = 0;
  for (const Table& each : bounds) {
    if (!each.size()) throw py::value_error("a run has no bounds");
    rows += each.size() - 1;
  }
  if (static_cast<size_t>(facts.size()) != 6 * bounds.size()) {
    throw py::value_error("each run needs 6 facts");
  }
  Values table;
  {
    const WithoutGil released(rows >= kRowsWorthReleasing);
    table.room<int64_t>(6 * rows);
    for (size_t run = 0; run < bounds.size(); ++run) {
      tabulate(bounds[run].data(), bounds[run].size() - 1, facts.data() + 6 * run, table);
    }
  }
  return take_array<int64_t>(table).reshape({rows, py::ssize_t{6}});
}

std::vector<int64_t> checked_counts(const Table& counts) {
  std::vector<int64_t> copied(counts.data(), counts.data() + counts.size());
  const auto is_bad = [](int64_t count) { return count < 0 || count > INT32_MAX; };
  if (std::any_of(copied.begin(), copied.end(), is_bad)) throw py::value_error("a count is invalid");
  return copied;
}

py::tuple pack_rows(const py::list& buffers, const Table& table, const Table& bounds,
                    const Table& rows, int32_t length, const py::bytes& fills, bool with_ids) {
  const View filling(fills);
  const int64_t width = filling.bytes().size() / 2;
  if (table.ndim() != 2 || table.shape(1) != 4 || width < 1 || length < 1) {
    throw py::value_error("packing needs 4 columns, a length, a separator and a pad");
  }
  Views views(buffers);
  std::vector<Segment> segments;
  for (py::ssize_t index = 0; index < rows.size(); ++index) {
    const int64_t row = rows.at(index);
    int64_t room = length;
    for (int64_t at = bounds.at(row), end = bounds.at(row + 1); at < end; ++at) {
      const int64_t* cells = table.data(at, 0);
      const int64_t start = cells[1], values = cells[2], size = cells[3];
      if (values < 0 || size < values || size > room || start < 0 || start > INT64_MAX / width) {
        throw py::value_error("a segment does not fit");
      }
      const Bytes part = views[cells[0]].part(start * width, values * width);
      segments.push_back({part, static_cast<size_t>(size - values), 0});
      room -= size;
    }
    if (room == length) throw py::value_error("a row is empty");
    segments.back().padding = room;
  }
  auto [values, ids] = [&] {
    const WithoutGil released;
    Values packed = pack(segments, filling.part(0, width), filling.part(width, width));
    return std::pair(std::move(packed),
                     with_ids ? pack_ids(segments, width, length) : std::pair<Values, Values>());
  }();
  return py::make_tuple(take_array<uint8_t>(values), take_array<int64_t>(ids.first),
                        take_array<int64_t>(ids.second));
}

py::array best_fit_bins(const Table& lengths, int32_t capacity) {
  const std::vector<int64_t> checked = checked_counts(lengths);
  const std::vector<int64_t> bins = [&] {
    const WithoutGil released;
    return best_fit(checked, capacity);
  }();
  return py::array_t<int64_t>(bins.size(), bins.data());
}

// These calls only scan their bytes, which for fewer takes less time than getting the GIL back.
constexpr size_t kLongScan = 256 << 10;

template <typename Work>
auto on_bytes(const py::object& data, Work work) {
  const View view(data);
  const WithoutGil released(view.bytes().size() >= kLongScan);
  return work(view.bytes());
}

}  // namespace
}  // namespace tfs::python

PYBIND11_MODULE(_native, module) {
  using namespace tfs;
  using namespace tfs::python;
  module.def("allow_vector_instructions", [](bool allow) { cpu::allow_vector = allow; });
  module.def("allow_wide_vectors", [](bool allow) { cpu::allow_wide = allow; });
  module.def("permutation", [](uint64_t key, uint32_t size) {
    Values numbers = [&] {
      const WithoutGil released(size >= kRowsWorthReleasing);
      return permutation(key, size);
    }();
    return take_array<int64_t>(numbers);
  });
  module.def("masked_crc", [](const py::object& data) { return on_bytes(data, masked_crc); });
  module.def("split_frames", [](const py::object& data) {
    const std::vector<int64_t> bounds = on_bytes(data, split_frames);
    return copy_array<int64_t>(bounds.data(), bounds.size() * sizeof(int64_t));
  });
  module.def("tabulate", tabulate_frames);
  module.def("find_header", [](const py::object& data, size_t start) {
    return on_bytes(data, [&](Bytes bytes) { return find_header(bytes, start); });
  });
  module.def("bad_frames", [](const py::list& buffers, const Table& table) {
    return find_bad_frames(Frames(buffers, table).all);
  });
  module.def("checksums", [](const py::object& data, size_t page) {
    if (!page) throw py::value_error("a page needs a size");
    const auto sums = on_bytes(data, [&](Bytes bytes) {
      std::vector<uint32_t> found;
      for (size_t at = 0; at < bytes.size(); at += page) {
        found.push_back(
            masked_crc({bytes.begin + at, bytes.begin + std::min(at + page, bytes.size())}));
      }
      return found;
    });
    return py::array_t<uint32_t>(sums.size(), sums.data());
  });
  module.def("payloads", payloads);
  module.def("allocate", [](size_t size) {
    Values values;
    values.room<uint8_t>(size);
    values.grow(size);
    return take_array<uint8_t>(values);
  });
  module.def("grow_kept_memory", memory::grow_limits);
  module.def("mark_lines", [](const py::object& text, int64_t every, int64_t lines) {
    if (every < 1 || lines < 0) throw py::value_error("a number of lines is invalid");
    const auto marks = on_bytes(text, [&](Bytes bytes) { return mark_lines(bytes, every, lines); });
    return py::make_tuple(py::array_t<int64_t>(marks.size(), marks.data()), lines);
  });
  module.def("strings", strings_in);
  module.def("join_into", join_into);
  module.def("concatenate", concatenate_spans);
  module.def("pack", pack_rows);
  module.def("to_records", to_records);
  module.def("to_columns", to_columns);
  module.def("best_fit", best_fit_bins);
  bind_encoder(module);
  bind_parser(module);
  bind_reads(module);
  bind_skimmer(module);
  bind_tensors(module);
  bind_walker(module);
}
