#include "entropy_hook.h"

#include <cstring>
#include <type_traits>

namespace tfs::vision {
namespace {

// How libjpeg's `jpeg_entropy_decoder` begins. It is declared in jpegint.h, which not every
// distribution installs. As it is no public interface, later major versions are not hooked.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};

constexpr bool kKnownVersion = LIBJPEG_TURBO_VERSION_NUMBER < 4000000;

static_assert(std::is_same_v<JBLOCK, Block>);
static_assert(D_MAX_BLOCKS_IN_MCU <= kMaxBlocks);
static_assert(MAX_COMPS_IN_SCAN <= kMaxComponents);
static_assert(NUM_HUFF_TBLS <= kMaxTables);

bool is_one_huffman_scan(const jpeg_decompress_struct& info) {
  return !info.progressive_mode && !info.arith_code && info.data_precision == 8 &&
         info.comps_in_scan == info.num_components && info.Ss == 0 && info.Se == kLastCoefficient;
}

// jpeg_start_decompress has checked that the scan's tables exist.
void fill_in(const jpeg_decompress_struct& info, Codes& codes) {
  for (int index = 0; index < info.comps_in_scan; ++index) {
    const int dc = info.cur_comp_info[index]->dc_tbl_no;
    const int ac = info.cur_comp_info[index]->ac_tbl_no;
    const JHUFF_TBL& dc_codes = *info.dc_huff_tbl_ptrs[dc];
    const JHUFF_TBL& ac_codes = *info.ac_huff_tbl_ptrs[ac];
    codes.dc_tables[dc].build(dc_codes.bits, dc_codes.huffval);
    codes.ac_tables[ac].build(ac_codes.bits, ac_codes.huffval);
  }
  codes.blocks = info.blocks_in_MCU;
  for (int block = 0; block < info.blocks_in_MCU; ++block) {
    const int index = info.MCU_membership[block];
    const jpeg_component_info& component = *info.cur_comp_info[index];
    codes.codings[block] = {index, component.dc_tbl_no, component.ac_tbl_no};
  }
}

}  // namespace

void EntropyHook::install(jpeg_decompress_struct& info, ScanDecoder& decoder, Span rows,
                          Span columns) {
  if (!kKnownVersion || !is_one_huffman_scan(info)) return;
  fill_in(info, decoder.codes);
  const size_t across = info.MCUs_per_row, down = info.MCU_rows_in_scan;
  decoder.start({info.src->next_input_byte, info.src->bytes_in_buffer},
                {across * down, across * (down * rows.end / info.output_height + 1),
                 info.restart_interval});

  const int blocks_across = info.comps_in_scan == 1 ? 1 : info.max_h_samp_factor;
  const int mcu_width = blocks_across * DCTSIZE / static_cast<int>(info.scale_denom);
  wanted_ = {columns.begin / mcu_width, (columns.end + mcu_width - 1) / mcu_width};
  decoder_ = &decoder;
  info.client_data = this;
  const auto replacement = &decode_mcu;
  std::memcpy(reinterpret_cast<char*>(info.entropy) + offsetof(EntropyMethods, decode_mcu),
              &replacement, sizeof replacement);
}

// libjpeg calls this for every MCU in order, without blocks for the rows that it skips. An
// MCU's blocks lie one after another.
boolean EntropyHook::decode_mcu(j_decompress_ptr info, JBLOCKROW* blocks) {
  auto& self = *static_cast<EntropyHook*>(info->client_data);
  const bool wanted = self.column_ >= self.wanted_.begin && self.column_ < self.wanted_.end;
  if (blocks && wanted && !self.decoder_->decode(self.mcu_, blocks[0])) {
    ERREXIT(info, JWRN_HUFF_BAD_CODE);
  }
  ++self.mcu_;
  if (++self.column_ == static_cast<int>(info->MCUs_per_row)) self.column_ = 0;
  return TRUE;
}

}  // namespace tfs::vision
