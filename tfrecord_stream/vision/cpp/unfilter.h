// Undoes PNG's filters, which store each byte as its difference from a guess.
#pragma once

#include "image.h"

namespace tfs::vision {

// In place. `row` starts with the number of its filter, and `bytes` more follow. `above` is the
// row before it without that number, or zeros. Throws BrokenImage.
void unfilter(uint8_t* row, const uint8_t* above, size_t bytes, int pixel_bytes);

}  // namespace tfs::vision
