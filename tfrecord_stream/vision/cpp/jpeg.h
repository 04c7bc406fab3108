// Reads a rectangle of one JPEG as rows of pixels. Every method may throw BrokenImage.
#pragma once

#include <vector>

#include "../../_codec/cpp/platform.h"
#include "entropy_hook.h"
#include "image.h"
#include "libjpeg.h"

namespace tfs::vision {

// libjpeg carries tables over from one image to the next, so each image gets a reader of its own.
class JpegReader {
 public:
  JpegReader();
  ~JpegReader();
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  // Reads the header, and allocates nothing that grows with the image. `data` must outlive this.
  Header open(Bytes data);

  // Prepares to read these rows and columns of the image, shrunk by 1, 2, 4 or 8. Returns the
  // columns that each row will hold, which include those asked for. Without `decoders`, libjpeg's
  // own Huffman decoder is used.
  Span start(int shrink, Span rows, Span columns, int channels, HuffmanDecoders* decoders);

  void read_row(uint8_t* pixels);

 private:
  struct Errors {
    jpeg_error_mgr manager;
    TFS_JUMP_BUFFER escape;
  };

  template <typename Call>
  void guarded(Call call);
  [[noreturn]] static void fail(j_common_ptr info);
  static void warn(j_common_ptr info, int level);
  static void watch_scans(j_common_ptr info);

  jpeg_decompress_struct info_{};
  Errors errors_{};
  jpeg_progress_mgr progress_{};
  EntropyHook hook_;
  int channels_ = kRgb;
  std::vector<uint8_t> line_;  // libjpeg's row, where that has to be converted.
};

}  // namespace tfs::vision
