#include "png_reader.h"

#include <algorithm>
#include <cstring>

#include "unfilter.h"

namespace tfs::vision {
namespace {

Bytes joined_pixels(PngChunks& chunks, std::vector<uint8_t>& joined) {
  Bytes first{}, next{};
  chunks.next_pixels(first);
  if (!chunks.next_pixels(next)) return first;
  joined.assign(first.data, first.data + first.size);
  do {
    joined.insert(joined.end(), next.data, next.data + next.size);
  } while (chunks.next_pixels(next));
  return {joined.data(), joined.size()};
}

static_assert(kUnfilterPadding <= Inflater::kPadding);

}  // namespace

Size PngReader::Pass::size_in(Size image) const {
  if (image.height <= top || image.width <= left) return {0, 0};
  return {(image.height - top - 1) / row_step + 1, (image.width - left - 1) / column_step + 1};
}

size_t PngReader::packed_bytes(int pixels) const {
  return (static_cast<size_t>(pixels) * header_.channels * header_.bits + 7) / 8;
}

void PngReader::start(PngChunks chunks) {
  static constexpr Pass kAdam7[] = {{0, 0, 8, 8}, {0, 4, 8, 8}, {4, 0, 8, 4}, {0, 2, 4, 4},
                                    {2, 0, 4, 2}, {0, 1, 2, 2}, {1, 0, 2, 1}};
  header_ = chunks.header;
  is_interlaced_ = chunks.is_interlaced;
  sample_bytes_ = header_.bits > 8 ? 2 : 1;
  const Size size = header_.size;
  // No integer holds all that a header can declare.
  const auto bytes_of = [&](Size part) { return (packed_bytes(part.width) + 1.0) * part.height; };
  double total = is_interlaced_ ? 0 : bytes_of(size);
  if (is_interlaced_) {
    for (const Pass& pass : kAdam7) total += bytes_of(pass.size_in(size));
  }
  filtered_ = inflater_.inflate(joined_pixels(chunks, joined_), total);
  unfiltered_rows_ = 0;
  fill_table(chunks);
  if (!is_interlaced_) return;
  whole_.resize(static_cast<size_t>(size.height) * size.width * header_.channels * sample_bytes_);
  uint8_t* next = filtered_;
  for (const Pass& pass : kAdam7) deinterlace(pass, next);
}

void PngReader::fill_table(const PngChunks& chunks) {
  const Bytes alphas = chunks.transparency;
  transparent_.clear();
  table_channels_ = 0;
  if (header_.has_palette) {
    table_channels_ = kRgb + header_.has_alpha;
    for (size_t id = 0; id < table_.size(); ++id) {
      table_[id] = {0, 0, 0, id < alphas.size ? alphas.data[id] : uint8_t{255}};
      if (id < chunks.palette.size / kRgb) {
        std::memcpy(table_[id].data(), chunks.palette.data + kRgb * id, kRgb);
      }
    }
  } else if (header_.bits < 8) {
    table_channels_ = 1 + header_.has_alpha;
    const int white = (1 << header_.bits) - 1, hidden = alphas.size ? alphas.data[1] & white : -1;
    for (int level = 0; level <= white; ++level) {
      table_[level][0] = static_cast<uint8_t>(level * 255 / white);
      table_[level][1] = level == hidden ? 0 : 255;
    }
  } else {
    // It has two bytes for each channel, at either depth.
    for (size_t at = 0; at < alphas.size; ++at) {
      if (sample_bytes_ == 2 || at % 2) transparent_.push_back(alphas.data[at]);
    }
  }
}

const uint8_t* PngReader::unpacked(const uint8_t* row, int pixels) {
  const int bits = header_.bits;
  if (bits >= 8) return row;
  unpacked_.resize(pixels);
  size_t at = 0;
  for (uint8_t& level : unpacked_) {
    level = static_cast<uint8_t>(row[at / 8] << at % 8) >> (8 - bits);
    at += bits;
  }
  return unpacked_.data();
}

void PngReader::deinterlace(const Pass& pass, uint8_t*& next) {
  const Size size = pass.size_in(header_.size);
  const size_t bytes = packed_bytes(size.width), pixel = header_.channels * sample_bytes_;
  unfilter(next, size.height, true, bytes, static_cast<int>(pixel));
  for (size_t row = 0; row < static_cast<size_t>(size.height); ++row, next += bytes + 1) {
    const uint8_t* const from = unpacked(next + 1, size.width);
    const size_t first = (pass.top + row * pass.row_step) * header_.size.width + pass.left;
    for (size_t column = 0; column < static_cast<size_t>(size.width); ++column) {
      std::copy_n(from + column * pixel, pixel, &whole_[(first + column * pass.column_step) * pixel]);
    }
  }
}

Pixels PngReader::stored(int row) {
  const int width = header_.size.width, channels = header_.channels;
  if (is_interlaced_) {
    return Pixels{whole_.data(), channels, sample_bytes_}.from(static_cast<size_t>(row) * width);
  }
  const size_t bytes = packed_bytes(width), pitch = bytes + 1;
  while (unfiltered_rows_ <= row) {
    const int count = std::min(kBandRows, header_.size.height - unfiltered_rows_);
    unfilter(filtered_ + pitch * unfiltered_rows_, count, unfiltered_rows_ == 0, bytes,
             channels * sample_bytes_);
    unfiltered_rows_ += count;
  }
  return {unpacked(filtered_ + pitch * row + 1, width), channels, sample_bytes_};
}

Pixels PngReader::colours(int row) {
  const Pixels numbers = stored(row);
  if (!table_channels_ && transparent_.empty()) return numbers;
  const int channels = table_channels_ ? table_channels_ : numbers.channels + 1;
  const size_t width = header_.size.width, pixel = channels * sample_bytes_;
  coloured_.resize(width * pixel + kMaxChannels);
  uint8_t* out = coloured_.data();
  for (size_t column = 0; column < width; ++column, out += pixel) {
    if (table_channels_) {
      std::memcpy(out, table_[numbers.data[column]].data(), kMaxChannels);
    } else {
      const uint8_t* const colour = numbers.from(column).data;
      const bool is_hidden = std::equal(transparent_.begin(), transparent_.end(), colour);
      std::fill_n(std::copy_n(colour, transparent_.size(), out), sample_bytes_, is_hidden ? 0 : 255);
    }
  }
  return {coloured_.data(), channels, sample_bytes_};
}

}  // namespace tfs::vision
