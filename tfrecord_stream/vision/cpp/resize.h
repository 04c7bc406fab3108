// Resizes rows as they are decoded. It holds only those under the filter, which stay in cache.
#pragma once

#include <functional>

#include "filter.h"

namespace tfs::vision {

// `read_row` writes the RGB pixels `held` of the next row, starting with the first that `rows`
// needs. `out` receives rows.size() x columns.size() pixels.
void resize(const std::function<void(uint8_t*)>& read_row, Span held, const Filter& rows,
            const Filter& columns, bool vectorise, uint8_t* out);

}  // namespace tfs::vision
