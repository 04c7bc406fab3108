#include "jpeg.h"

#include <algorithm>
#include <new>
#include <string>
#include <string_view>

#include "channels.h"

namespace tfs::vision {
namespace {

// Encoders write about ten. Each costs a pass over the image, however few bytes it has.
constexpr int kMaxScans = 256;
// libjpeg smooths chroma as if the image ended where the crop does, so it is given more.
constexpr int kChromaMargin = 4;
constexpr int kInks = 4;
constexpr char kCutShort[] = "it is cut short";

// Decoding stops at the crop's last row. This finds a cut below it too.
bool has_end_marker(const jpeg_source_mgr& source) {
  const std::string_view rest(reinterpret_cast<const char*>(source.next_input_byte),
                              source.bytes_in_buffer);
  return rest.rfind("\xff\xd9") != std::string_view::npos;
}

// After these warnings libjpeg makes pixels up. The others are about harmless oddities.
bool loses_pixels(int code) {
#if JPEG_LIB_VERSION >= 70 || defined(D_ARITH_CODING_SUPPORTED)
  if (code == JWRN_ARITH_BAD_CODE) return true;
#endif
  return code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
         code == JWRN_MUST_RESYNC;
}

std::string describe(jpeg_decompress_struct& info) {
  const int code = info.err->msg_code;
  if (code == JWRN_JPEG_EOF) return kCutShort;
  if (loses_pixels(code)) return "its compressed data is damaged or ends early";
  if (info.input_scan_number > kMaxScans) {
    return "it has more than " + std::to_string(kMaxScans) + " scans";
  }
  char message[JMSG_LENGTH_MAX];
  info.err->format_message(reinterpret_cast<j_common_ptr>(&info), message);
  return message;
}

// In place. Adobe's programs store the inks inverted, and leave a marker. The rounding is Pillow's
// for those, and TensorFlow's for the others.
void inks_to_rgb(std::vector<uint8_t>& line, bool is_inverted) {
  const int inversion = is_inverted ? 0 : 255, half = is_inverted ? 127 : 0;
  uint8_t* rgb = line.data();
  for (size_t pixel = 0; pixel < line.size(); pixel += kInks) {
    const int light = line[pixel + 3] ^ inversion;
    for (int channel = 0; channel < kRgb; ++channel) {
      *rgb++ = static_cast<uint8_t>(((line[pixel + channel] ^ inversion) * light + half) / 255);
    }
  }
}

}  // namespace

// An exception may not pass through libjpeg's C frames, so errors jump here first. The jump runs
// no destructors: `call` must own nothing.
template <typename Call>
void JpegReader::guarded(Call call) {
  if (TFS_SET_JUMP(errors_.escape)) {
    if (errors_.manager.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    throw BrokenImage(describe(info_));
  }
  call();
}

void JpegReader::fail(j_common_ptr info) {
  TFS_LONG_JUMP(reinterpret_cast<Errors*>(info->err)->escape);
}

void JpegReader::warn(j_common_ptr info, int level) {
  if (level < 0 && loses_pixels(info->err->msg_code)) fail(info);
}

void JpegReader::watch_scans(j_common_ptr info) {
  const auto decompression = reinterpret_cast<j_decompress_ptr>(info);
  if (decompression->input_scan_number > kMaxScans) fail(info);
  EntropyHook::follow_scans(decompression);
}

JpegReader::JpegReader() {
  info_.err = jpeg_std_error(&errors_.manager);
  errors_.manager.error_exit = fail;
  errors_.manager.emit_message = warn;
  progress_.progress_monitor = watch_scans;
}

JpegReader::~JpegReader() { jpeg_destroy_decompress(&info_); }

Header JpegReader::open(Bytes data) {
  guarded([&] {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, data.data, static_cast<unsigned long>(data.size));
    jpeg_read_header(&info_, TRUE);
  });
  const Size size{static_cast<int>(info_.image_height), static_cast<int>(info_.image_width)};
  return {size, std::min(info_.num_components, kRgb), info_.data_precision, false, false};
}

Span JpegReader::start(int shrink, Span rows, Span columns, int channels, HuffmanDecoders* decoders) {
  if (!has_end_marker(*info_.src)) throw BrokenImage(kCutShort);
  const bool has_inks = info_.num_components == kInks;
  info_.out_color_space = has_inks ? JCS_CMYK : channels < kRgb ? JCS_GRAYSCALE : JCS_EXT_RGB;
  channels_ = channels;
  info_.scale_num = 1;
  info_.scale_denom = shrink;
  if (decoders) hook_.prepare(info_, *decoders, rows, columns);
  guarded([&] { jpeg_start_decompress(&info_); });

  JDIMENSION left = 0;
  JDIMENSION width = info_.output_width;
  // libjpeg-turbo 2 garbles the colours when it both shrinks and crops 4x2 or 2x4 subsampling.
  if (shrink == 1 || std::max(info_.max_h_samp_factor, info_.max_v_samp_factor) <= 2) {
    left = std::max(columns.begin - kChromaMargin, 0);
    width = std::min<JDIMENSION>(columns.end + kChromaMargin, width) - left;
    guarded([&] { jpeg_crop_scanline(&info_, &left, &width); });
  }
  const Span held{static_cast<int>(left), static_cast<int>(left + width)};
  if (has_inks || info_.output_components != channels) {
    line_.resize(size_t{width} * info_.output_components);
  }
  hook_.install(info_, held);
  if (rows.begin > 0) guarded([&] { jpeg_skip_scanlines(&info_, rows.begin); });
  return held;
}

void JpegReader::read_row(uint8_t* pixels) {
  JSAMPROW row = line_.empty() ? pixels : line_.data();
  JDIMENSION rows = 0;
  guarded([&] { rows = jpeg_read_scanlines(&info_, &row, 1); });
  if (rows != 1) throw BrokenImage(kCutShort);
  if (line_.empty()) return;
  if (info_.output_components == kInks) inks_to_rgb(line_, info_.saw_Adobe_marker);
  const int channels = std::min(info_.output_components, kRgb);
  convert_channels({row, channels, 1}, info_.output_width, channels_, pixels);
}

}  // namespace tfs::vision
