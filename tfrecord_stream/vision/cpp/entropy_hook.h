// Puts ScanDecoder in the place of libjpeg's Huffman decoder. libjpeg still parses the headers,
// and does everything after the coefficients, so the pixels stay the same.
#pragma once

#include "libjpeg.h"
#include "scan.h"

namespace tfs::vision {

class EntropyHook {
 public:
  // Call it after jpeg_start_decompress and before any row is read; `rows` and `columns` are the
  // output pixels that libjpeg will produce. It leaves alone the kinds of JPEG that ScanDecoder
  // does not read.
  void install(jpeg_decompress_struct& info, ScanDecoder& decoder, Span rows, Span columns);

 private:
  static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW* blocks);

  ScanDecoder* decoder_ = nullptr;
  Span wanted_{};  // In MCUs.
  size_t mcu_ = 0;
  int column_ = 0;
};

}  // namespace tfs::vision
