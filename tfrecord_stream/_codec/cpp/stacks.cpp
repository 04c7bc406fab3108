#include "stacks.h"

#include <iterator>

namespace tfs {
namespace {

// The columns of one stack.
struct Members {
  Column* first;
  size_t count;

  Column* begin() const { return first; }
  Column* end() const { return first + count; }
};

struct Numbers {
  explicit Numbers(const Values& values)
      : data(reinterpret_cast<const int64_t*>(values.data())),
        size(values.size() / sizeof(int64_t)) {}

  const int64_t* data;
  size_t size;
};

void note_uneven_rows(Members members, std::vector<int64_t>& bad_rows) {
  const Numbers first(members.first->step_bounds);
  for (const Column& member : members) {
    const int64_t* const own = Numbers(member.step_bounds).data;
    for (size_t row = 0; row + 1 < first.size; ++row) {
      if (own[row + 1] - own[row] != first.data[row + 1] - first.data[row]) {
        bad_rows.push_back(static_cast<int64_t>(row));
      }
    }
  }
}

// `size` is a constant where it can be, so that a cell takes one load and one store.
template <typename Size>
void interleave(Members members, size_t cells, Size size, uint8_t* out) {
  // So many rows of the result stay in the first cache until each member has been through them.
  constexpr size_t kBlock = 32;
  const size_t stride = members.count * size;
  for (size_t start = 0; start < cells; start += kBlock) {
    const size_t end = std::min(start + kBlock, cells);
    for (size_t index = 0; index < members.count; ++index) {
      const uint8_t* const from = members.first[index].values.data();
      uint8_t* const to = out + index * size;
      for (size_t cell = start; cell < end; ++cell) {
        std::memcpy(to + cell * stride, from + cell * size, size);
      }
    }
  }
}

void join_fixed(Members members, size_t size, uint8_t* out) {
  const size_t cells = members.first->values.size() / size;
  if (size == 4) return interleave(members, cells, std::integral_constant<size_t, 4>(), out);
  if (size == 8) return interleave(members, cells, std::integral_constant<size_t, 8>(), out);
  interleave(members, cells, size, out);
}

void join_variable(Members members, size_t unit, uint8_t* out, Values& bounds) {
  const size_t cells = Numbers(members.first->value_bounds).size - 1;
  int64_t* bound = bounds.room<int64_t>(cells * members.count + 1);
  bounds.grow((cells * members.count + 1) * sizeof(int64_t));
  int64_t done = *bound++ = 0;
  for (size_t cell = 0; cell < cells; ++cell) {
    for (const Column& member : members) {
      const int64_t* const own = Numbers(member.value_bounds).data + cell;
      if (const int64_t count = own[1] - own[0]) {
        std::memcpy(out + done * unit, member.values.data() + own[0] * unit, count * unit);
        done += count;
      }
      *bound++ = done;
    }
  }
}

// A row lacks the stack of feature lists only if it lacks each of them.
void join_absences(Members members, Column& joined) {
  const Numbers first(members.first->absent_lists);
  std::vector<int64_t> cells, lists(first.data, first.data + first.size);
  for (size_t index = 0; index < members.count; ++index) {
    const Numbers own(members.first[index].absent_cells), rows(members.first[index].absent_lists);
    for (size_t at = 0; at < own.size; ++at) cells.push_back(own.data[at] * members.count + index);
    std::vector<int64_t> common;
    std::set_intersection(lists.begin(), lists.end(), rows.data, rows.data + rows.size,
                          std::back_inserter(common));
    lists = std::move(common);
  }
  std::sort(cells.begin(), cells.end());
  for (const int64_t cell : cells) joined.absent_cells.push(cell);
  for (const int64_t row : lists) joined.absent_lists.push(row);
}

Column joined(const ColumnSpec& spec, Members members) {
  Column column;
  size_t bytes = 0;
  for (const Column& member : members) bytes += member.values.size();
  uint8_t* const out = column.values.room<uint8_t>(bytes);
  column.values.grow(bytes);
  if (spec.is_variable) {
    join_variable(members, spec.unit_size(), out, column.value_bounds);
  } else {
    join_fixed(members, spec.width * spec.unit_size(), out);
  }
  if (spec.is_nullable) join_absences(members, column);
  column.step_bounds = std::move(members.first->step_bounds);
  return column;
}

}  // namespace

void join_stacks(const std::vector<ColumnSpec>& specs, ParsedColumns& parsed) {
  std::vector<int64_t>& bad_rows = parsed.bad_rows;
  for (size_t first = 0, end = 1; first < specs.size(); first = end++) {
    while (end < specs.size() && specs[end].is_stacked) ++end;
    const Members members{&parsed.columns[first], end - first};
    if (members.count == 1) continue;
    note_uneven_rows(members, bad_rows);
    if (!bad_rows.empty()) continue;
    Column whole = joined(specs[first], members);
    for (Column& member : members) member = Column();
    *members.first = std::move(whole);
  }
  std::sort(bad_rows.begin(), bad_rows.end());
  bad_rows.erase(std::unique(bad_rows.begin(), bad_rows.end()), bad_rows.end());
}

}  // namespace tfs
