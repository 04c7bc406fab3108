// Undoes PNG's filters, which store each byte as its difference from a guess.
#pragma once

#include "image.h"

namespace tfs::vision {

// Rows are worked on in bands of this many, so fewer take as long.
constexpr int kBandRows = 16;
// This many bytes after the last row may be read, and written back as they were.
constexpr size_t kUnfilterPadding = 2;

// In place. Each row is the number of its filter and `bytes` more. Unless they start a pass, the
// row before them lies right before them, and has been unfiltered. Throws BrokenImage.
void unfilter(uint8_t* rows, int count, bool starts_pass, size_t bytes, int pixel_bytes);

}  // namespace tfs::vision
