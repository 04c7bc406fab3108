// Puts our Huffman decoders in the place of libjpeg's. libjpeg still parses the headers, and does
// everything after the coefficients, so the pixels stay the same.
#pragma once

#include "libjpeg.h"
#include "progressive.h"
#include "scan.h"

namespace tfs::vision {

// Large, and meant to be reused from image to image.
struct HuffmanDecoders {
  ScanDecoder sequential;
  ProgressiveDecoder progressive;
};

// For one image. It leaves alone the kinds of scan that the decoders do not read.
class EntropyHook {
 public:
  // Call it before jpeg_start_decompress, which reads a progressive image whole. `rows` and
  // `columns` are the output pixels that are wanted.
  void prepare(jpeg_decompress_struct& info, HuffmanDecoders& decoders, Span rows, Span columns);

  // Call it from libjpeg's progress monitor, which runs before each scan. It does nothing unless
  // it has been prepared.
  static void follow_scans(j_decompress_ptr info);

  // Call it after jpeg_start_decompress and before any row is read. `columns` are those that
  // libjpeg will produce.
  void install(jpeg_decompress_struct& info, Span columns);

 private:
  void start_progressive_scan(jpeg_decompress_struct& info);
  static boolean decode_mcu(j_decompress_ptr info, JBLOCKROW* blocks);
  static boolean decode_progressively(j_decompress_ptr info, JBLOCKROW* blocks);

  HuffmanDecoders* decoders_ = nullptr;
  Span rows_{}, columns_{};
  int scan_number_ = 0;
  Span wanted_rows_{}, wanted_columns_{};  // In MCUs.
  size_t mcu_ = 0;
  int row_ = 0, column_ = 0;
};

}  // namespace tfs::vision
