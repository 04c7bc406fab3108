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
  return !info.progressive_mode && info.comps_in_scan == info.num_components && info.Ss == 0 &&
         info.Se == kLastCoefficient;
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

void replace_decoder(jpeg_decompress_struct& info, decltype(EntropyMethods::decode_mcu) decoder) {
  std::memcpy(reinterpret_cast<char*>(info.entropy) + offsetof(EntropyMethods, decode_mcu),
              &decoder, sizeof decoder);
}

// A component's blocks under these output pixels, and those that their chroma is smoothed with.
Span blocks_under(Span pixels, int shrink, int sampling, int most_sampling) {
  const int side = most_sampling * DCTSIZE / shrink;
  return {(pixels.begin / side - 1) * sampling, ((pixels.end - 1) / side + 2) * sampling};
}

bool holds(Span span, int place) { return place >= span.begin && place < span.end; }

}  // namespace

void EntropyHook::prepare(jpeg_decompress_struct& info, HuffmanDecoders& decoders, Span rows,
                          Span columns) {
  const bool is_usual = info.data_precision == 8 && info.num_components <= kMaxComponents;
  if (!kKnownVersion || info.arith_code || !is_usual) return;
  decoders_ = &decoders;
  rows_ = rows;
  columns_ = columns;
  decoders.progressive.start_image();
  info.client_data = this;
}

void EntropyHook::follow_scans(j_decompress_ptr info) {
  auto* const self = static_cast<EntropyHook*>(info->client_data);
  if (!self || !info->progressive_mode || self->scan_number_ == info->input_scan_number) return;
  self->scan_number_ = info->input_scan_number;
  // The scans of DC coefficients are short.
  if (info->Ss == 0) return;
  // No exception may pass through libjpeg. It has checked the table, so only memory can fail.
  bool has_failed = false;
  try {
    self->start_progressive_scan(*info);
  } catch (const std::exception&) {
    has_failed = true;
  }
  if (has_failed) ERREXIT1(info, JERR_OUT_OF_MEMORY, 0);
}

void EntropyHook::start_progressive_scan(jpeg_decompress_struct& info) {
  const jpeg_component_info& component = *info.cur_comp_info[0];
  const JHUFF_TBL& codes = *info.ac_huff_tbl_ptrs[component.ac_tbl_no];
  ProgressiveDecoder& decoder = decoders_->progressive;
  decoder.table.build(codes.bits, codes.huffval, true);
  const size_t used =
      decoder.start({info.src->next_input_byte, info.src->bytes_in_buffer},
                    {component.component_index, size_t{info.MCUs_per_row} * info.MCU_rows_in_scan,
                     info.restart_interval, info.Ss, info.Se, info.Al, info.Ah != 0});
  info.src->next_input_byte += used;
  info.src->bytes_in_buffer -= used;
  const int shrink = static_cast<int>(info.scale_denom);
  wanted_rows_ = blocks_under(rows_, shrink, component.v_samp_factor, info.max_v_samp_factor);
  wanted_columns_ = blocks_under(columns_, shrink, component.h_samp_factor, info.max_h_samp_factor);
  row_ = column_ = 0;
  replace_decoder(info, decode_progressively);
}

void EntropyHook::install(jpeg_decompress_struct& info, Span columns) {
  if (!decoders_ || !is_one_huffman_scan(info)) return;
  ScanDecoder& decoder = decoders_->sequential;
  fill_in(info, decoder.codes);
  const size_t across = info.MCUs_per_row, down = info.MCU_rows_in_scan;
  decoder.start({info.src->next_input_byte, info.src->bytes_in_buffer},
                {across * down, across * (down * rows_.end / info.output_height + 1),
                 info.restart_interval});

  const int blocks_across = info.comps_in_scan == 1 ? 1 : info.max_h_samp_factor;
  const int mcu_width = blocks_across * DCTSIZE / static_cast<int>(info.scale_denom);
  wanted_columns_ = {columns.begin / mcu_width, (columns.end + mcu_width - 1) / mcu_width};
  replace_decoder(info, decode_mcu);
}

// libjpeg calls this for every MCU in order, without blocks for the rows that it skips. An
// MCU's blocks lie one after another.
boolean EntropyHook::decode_mcu(j_decompress_ptr info, JBLOCKROW* blocks) {
  auto& self = *static_cast<EntropyHook*>(info->client_data);
  const bool wanted = holds(self.wanted_columns_, self.column_);
  if (blocks && wanted && !self.decoders_->sequential.decode(self.mcu_, blocks[0])) {
    ERREXIT(info, JWRN_HUFF_BAD_CODE);
  }
  ++self.mcu_;
  if (++self.column_ == static_cast<int>(info->MCUs_per_row)) self.column_ = 0;
  return TRUE;
}

// In a scan of AC coefficients, an MCU is one block.
boolean EntropyHook::decode_progressively(j_decompress_ptr info, JBLOCKROW* blocks) {
  auto& self = *static_cast<EntropyHook*>(info->client_data);
  const bool wanted = holds(self.wanted_rows_, self.row_) && holds(self.wanted_columns_, self.column_);
  if (!self.decoders_->progressive.decode(wanted ? blocks[0][0] : nullptr)) {
    ERREXIT(info, JWRN_HUFF_BAD_CODE);
  }
  if (++self.column_ == static_cast<int>(info->MCUs_per_row)) {
    self.column_ = 0;
    ++self.row_;
  }
  return TRUE;
}

}  // namespace tfs::vision
