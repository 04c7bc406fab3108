// CRC-32C, on the processor's instruction where there is one. Safe to call from any thread.
#pragma once

#include "bytes.h"

namespace tfs {

uint32_t crc32c(Bytes data);

// The same, and meanwhile it copies `from` to `to`. That is faster than one after the other.
uint32_t crc32c_while_copying(Bytes data, uint8_t* to, Bytes from);

// The checksum as TFRecord stores it.
inline uint32_t masked(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8u; }

inline uint32_t masked_crc(Bytes data) { return masked(crc32c(data)); }

}  // namespace tfs
