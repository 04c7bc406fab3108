// CRC-32C, on the processor's instruction where there is one. Safe to call from any thread.
#pragma once

#include "bytes.h"

namespace tfs {

uint32_t crc32c(Bytes data);

// The checksum as TFRecord stores it.
inline uint32_t masked_crc(Bytes data) {
  const uint32_t crc = crc32c(data);
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8u;
}

}  // namespace tfs
