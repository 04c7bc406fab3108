#include "augment.h"

#include <climits>
#include <cmath>
#include <cstring>

namespace tfs::vision {
namespace {

using K = EditKind;

void require(bool is_valid) {
  if (!is_valid) throw std::invalid_argument("an edit does not fit its image");
}

template <int kChannels, bool kSplits>
TFS_INLINE void transpose(uint8_t* __restrict pixels, uint8_t* __restrict planes, size_t area) {
  for (size_t at = 0; at < area; ++at) {
    for (int channel = 0; channel < kChannels; ++channel) {
      uint8_t &together = pixels[at * kChannels + channel],
              &apart = planes[channel * (area + kBlock) + at];
      kSplits ? apart = together : together = apart;
    }
  }
}

// Into the planes, or back.
template <bool kSplits>
void transpose(uint8_t* pixels, Planes& image) {
  vectorised([&] {
    if (image.channels == 1) transpose<1, kSplits>(pixels, image.row(0), image.area());
    if (image.channels == 2) transpose<2, kSplits>(pixels, image.row(0), image.area());
    if (image.channels == 3) transpose<3, kSplits>(pixels, image.row(0), image.area());
    if (image.channels == 4) transpose<4, kSplits>(pixels, image.row(0), image.area());
  });
}

Table fixed_table(EditKind kind, double argument) {
  const int whole = static_cast<int>(argument), lost = 8 - std::clamp(whole, 0, 8);
  Table table;
  for (int level = 0; level < 256; ++level) {
    const int changed = kind == K::kPosterize  ? level >> lost << lost
                        : kind == K::kSolarize ? (level < argument ? level : 255 - level)
                                               : level + (level < 128 ? whole : 0);
    table[level] = static_cast<uint8_t>(std::min(changed, 255));
  }
  return table;
}

Span span_in(double start, double length, int side) {
  require(start >= 0 && length >= 0 && start + length <= side);
  return {static_cast<int>(start), static_cast<int>(start + length)};
}

}  // namespace

void Augmenter::run(uint8_t* pixels, Size size, int channels, const Edit* edits, size_t count) {
  if (std::all_of(edits, edits + count, [](const Edit& edit) { return edit.kind == 0; })) return;
  require(size.height > 0 && size.width > 0 && (size.height + 4.0) * (size.width + 4.0) < INT_MAX);
  image_.reshape(size, channels);
  transpose<true>(pixels, image_);
  for (const Edit* edit = edits; edit < edits + count; ++edit) {
    require(edit->kind >= 0 && edit->kind <= static_cast<int>(K::kErase));
    for (const double argument : edit->arguments) require(std::abs(argument) <= INT_MAX);
    make(static_cast<EditKind>(static_cast<int>(edit->kind)), edit->arguments);
  }
  transpose<false>(pixels, image_);
}

void Augmenter::make(EditKind kind, const double* arguments) {
  const bool is_grey = image_.colours() == 1;
  if (kind == K::kNone || (is_grey && (kind == K::kSaturation || kind == K::kHue))) return;
  if (kind == K::kWarp) {
    const int rgb = static_cast<int>(arguments[7]);
    uint8_t fill[] = {uint8_t(rgb >> 16), uint8_t(rgb >> 8), uint8_t(rgb), 255};
    if (is_grey) fill[0] = luma_of(fill[0], fill[1], fill[2]), fill[1] = 255;
    return warp(image_, arguments, static_cast<int>(arguments[6]), fill, scratch_);
  }
  if (kind == K::kErase) {
    return erase(image_, span_in(arguments[0], arguments[2], image_.size.height),
                 span_in(arguments[1], arguments[3], image_.size.width),
                 static_cast<int>(arguments[4]));
  }
  require(std::abs(arguments[0]) <= 1000);
  if (kind == K::kHue) return turn_hue(image_, static_cast<int>(arguments[0] * 255));

  scratch_.reshape(image_.size, 1);
  uint8_t* const base = scratch_.row(0);
  const size_t area = image_.area();
  if (!is_grey && (kind == K::kSaturation || kind == K::kContrast)) to_luma(image_, base);
  if (kind == K::kContrast) std::memset(base, mean_of(is_grey ? image_.row(0) : base, area), area);
  if (kind == K::kBrightness) std::memset(base, 0, area);
  for (int channel = 0; channel < image_.colours(); ++channel) {
    edit_channel(kind, arguments[0], image_.row(channel), base);
  }
}

void Augmenter::edit_channel(EditKind kind, double argument, uint8_t* values, uint8_t* base) {
  const size_t area = image_.area();
  switch (kind) {
    case K::kAutoContrast:
      return look_up(values, area, stretching(values, area));
    case K::kEqualize:
      return look_up(values, area, equalising(values, area));
    case K::kPosterize:
    case K::kSolarize:
    case K::kSolarizeAdd:
      return look_up(values, area, fixed_table(kind, argument));
    case K::kBlur:
      require(argument > 0);
      blur(values, image_.size, argument, base);
      return void(std::memcpy(values, base, area));
    case K::kSharpness:
      smooth(values, image_.size, base);
      [[fallthrough]];
    default:
      return blend(values, area, base, static_cast<float>(argument));
  }
}

}  // namespace tfs::vision
