// Makes one column of several. Safe to call from any thread.
#pragma once

#include "columns.h"

namespace tfs {

// Moves each stacked column's cells in between those of the column that it is stacked on. If a
// row's feature lists differ in length, that row is bad instead.
void join_stacks(const std::vector<ColumnSpec>& specs, ParsedColumns& parsed);

}  // namespace tfs
