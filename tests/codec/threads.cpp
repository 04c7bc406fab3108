// Uses what the native code shares among threads from several at once. scripts/sanitize runs it
// under ThreadSanitizer, with the path of a JPEG or PNG.
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <thread>

#include "columns.h"
#include "crc32c.h"
#include "decoder.h"
#include "framing.h"
#include "random_walker.h"

using namespace tfs;

namespace {

// An Example whose feature "a" holds many small numbers, in its frame.
std::vector<uint8_t> frame_of_numbers(uint8_t count) {
  std::vector<uint8_t> frame(kHeaderSize);
  const auto size = [&](int more) { return static_cast<uint8_t>(count + more); };
  frame.insert(frame.end(), {10, size(11), 10, size(9), 10, 1, 'a', 18, size(4), 26, size(2), 10, count});
  frame.resize(frame.size() + count, 7);
  frame[0] = frame.size() - kHeaderSize;
  const uint32_t sums[] = {masked_crc({frame.data(), frame.data() + 8}),
                           masked_crc({frame.data() + kHeaderSize, frame.data() + frame.size()})};
  frame.resize(frame.size() + 4);
  std::memcpy(&frame[8], &sums[0], 4);
  std::memcpy(&frame[frame.size() - 4], &sums[1], 4);
  return frame;
}

// Blocks pass from thread to thread, and the largest sizes make the pool evict.
void churn_memory(unsigned seed, std::atomic<uint8_t*>& passed) {
  for (int turn = 0; turn < 3000; ++turn) {
    const size_t size = (size_t{1000} + rand_r(&seed) % 1000) << rand_r(&seed) % (turn % 20 ? 9 : 17);
    uint8_t* block = memory::acquire(size);
    if (memory::capacity(block) < size) std::abort();
    block[0] = block[size - 1] = 1;
    memory::release(passed.exchange(block));
  }
}

}  // namespace

int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  const std::vector<uint8_t> image(std::istreambuf_iterator<char>(file), {});
  const std::vector<uint8_t> frame = frame_of_numbers(100);
  const std::vector<Bytes> frames(500, {frame.data(), frame.data() + frame.size()});
  const ColumnParser parser({{"a", kInt, false, false, true, 1, std::nullopt}});
  const std::vector<RandomWalker> walkers(20);
  std::atomic<uint8_t*> passed{nullptr};
  std::vector<std::thread> threads;
  for (unsigned seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      vision::Decoder decoder({8, 8}, vision::kRgb, vision::Interpolation::kBicubic, true);
      uint8_t pixels[8 * 8 * vision::kRgb];
      for (int turn = 0; turn < 20; ++turn) {
        if (parser.parse(frames).columns[0].values.size() != 500 * 100 * 8) std::abort();
        walkers[turn].check(frames);
        decoder.decode({image.data(), image.size()}, {{0, 32, 8, 0}, {0, 32, 8, 0}, false}, pixels);
      }
      churn_memory(seed, passed);
    });
  }
  for (std::thread& thread : threads) thread.join();
}
