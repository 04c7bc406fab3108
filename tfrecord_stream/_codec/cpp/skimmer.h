// Finds the places at which a gzip or zlib file can be entered. It follows deflate's codes (RFC 1951)
// and makes no output, so it is faster than inflating. Not thread-safe.
//
// zlib's Z_BLOCK finds the borders of blocks too. But it takes twice as long, stops nowhere inside a
// long block, and does not tell which bytes of the history are needed.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "bytes.h"

namespace tfs {

constexpr int64_t kHistorySize = 1 << 15;

struct Spot {
  // In the file, and in its inflated content.
  int64_t bit, offset;
  // Inside a block, the bits that began it, lowest first.
  std::vector<uint8_t> header;
  int64_t header_bits;
  // For each byte of the history, 1 if what follows copies it.
  std::vector<uint8_t> is_needed;
};

// One Huffman code. An entry says what a symbol means, and how many bits it takes.
template <int kDirectBits>
class Code {
 public:
  // False if there are more codes than fit.
  bool build(const uint8_t* lengths, int count, const uint32_t* meanings);

  // 0 if the bits start no code.
  TFS_INLINE uint32_t entry(uint64_t bits) const {
    const uint32_t found = direct_[bits & ((1 << kDirectBits) - 1)];
    return found ? found : long_entry(bits);
  }

 private:
  uint32_t long_entry(uint64_t bits) const;

  std::array<uint32_t, 1 << kDirectBits> direct_;
  // In the order of their codes, and how many there are of each length.
  std::array<uint32_t, 288> sorted_;
  std::array<int, 16> counts_;
};

class Skimmer {
 public:
  // It finds a spot at or soon after each multiple of `spacing` in the content.
  Skimmer(bool is_gzip, int64_t spacing) : is_gzip_(is_gzip), spacing_(spacing), due_(spacing) {}

  // Takes the file's next bytes. After damage it finds nothing more, or nonsense.
  std::vector<Spot> feed(Bytes input);

  // No later spot lies before this offset in the content.
  int64_t settled() const { return open_ ? open_->offset : offset_; }

 private:
  enum class Next { kMember, kBlock, kSymbols, kNothing };

  // Each is false if it needs more input, or has met damage.
  bool read_member_header();
  bool read_block_header();
  bool read_codes();
  template <bool kMarks>
  bool read_symbols(int64_t until);

  void end_block();
  void open_spot(bool is_inside);
  bool fail();
  // The bytes that have arrived after the current bit. Negative while a stored block is passed.
  int64_t left() const { return start_ + static_cast<int64_t>(input_.size()) - (bit_ + 7) / 8; }
  const uint8_t* at(int64_t bit) const { return input_.data() + (bit / 8 - start_); }
  uint32_t take(int count);

  const bool is_gzip_;
  const int64_t spacing_;
  // The offset at which the next spot is wanted.
  int64_t due_;
  // What has not been read yet, and its place in the file.
  std::vector<uint8_t> input_;
  int64_t start_ = 0;
  int64_t bit_ = 0, offset_ = 0;
  Next next_ = Next::kMember;
  bool is_last_block_ = false, has_fixed_codes_ = false;
  std::vector<uint8_t> header_;
  int64_t header_bits_ = 0;
  Code<11> literals_;
  Code<8> distances_;
  // The spot whose history may still be copied from.
  std::optional<Spot> open_;
};

}  // namespace tfs
