#include "wire.h"

namespace tfs::wire {

bool is_utf8(Bytes text) {
  constexpr uint32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
  while (!text.empty()) {
    if (text.size() >= 8 && !(load<uint64_t>(text.begin) & 0x8080808080808080u)) {
      text.begin += 8;
      continue;
    }
    const uint8_t lead = *text.begin++;
    if (lead < 0x80) continue;
    const size_t more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    if (lead < 0xc0 || lead > 0xf7 || text.size() < more) return false;
    uint32_t code = lead & (0x3f >> more);
    for (size_t index = 0; index < more; ++index, ++text.begin) {
      if ((*text.begin & 0xc0) != 0x80) return false;
      code = code << 6 | (*text.begin & 0x3f);
    }
    if (code < kLeast[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

}  // namespace tfs::wire
