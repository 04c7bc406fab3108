#include "platform.h"

#if defined(_WIN32)
#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <algorithm>
#include <string>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#endif

namespace tfs {

#if defined(_WIN32)

FileHandle open_to_read(const char* path) {
  const int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, nullptr, 0);
  if (length <= 0) return kNoFile;
  std::wstring wide(static_cast<size_t>(length), L'\0');
  MultiByteToWideChar(CP_UTF8, 0, path, -1, wide.data(), length);
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return reinterpret_cast<FileHandle>(
      CreateFileW(wide.c_str(), GENERIC_READ, sharing, nullptr, OPEN_EXISTING, 0, nullptr));
}

void close_file(FileHandle file) {
  if (file != kNoFile) CloseHandle(reinterpret_cast<HANDLE>(file));
}

bool read_at(FileHandle file, uint8_t* into, int64_t size, int64_t offset) {
  if (offset < 0) return false;  // Windows gives some negative offsets a meaning.
  for (int64_t done = 0; done < size;) {
    const uint64_t start = static_cast<uint64_t>(offset) + static_cast<uint64_t>(done);
    OVERLAPPED place{};
    place.Offset = static_cast<DWORD>(start);
    place.OffsetHigh = static_cast<DWORD>(start >> 32);
    const auto wanted = static_cast<DWORD>(std::min<int64_t>(size - done, 1 << 30));
    DWORD got = 0;
    if (!ReadFile(reinterpret_cast<HANDLE>(file), into + done, wanted, &got, &place) || !got) {
      return false;
    }
    done += got;
  }
  return true;
}

bool read_status(FileHandle, int64_t[3]) { return false; }

void* allocate_pages(size_t size) {
  return VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void free_pages(void* start, size_t) { VirtualFree(start, 0, MEM_RELEASE); }

#else

FileHandle open_to_read(const char* path) { return open(path, O_RDONLY | O_CLOEXEC); }

void close_file(FileHandle file) {
  if (file != kNoFile) close(static_cast<int>(file));
}

bool read_at(FileHandle file, uint8_t* into, int64_t size, int64_t offset) {
  for (int64_t done = 0; done < size;) {
    const ssize_t got = pread(static_cast<int>(file), into + done, size - done, offset + done);
    if (got > 0) {
      done += got;
    } else if (got == 0 || errno != EINTR) {
      return false;
    }
  }
  return true;
}

bool read_status(FileHandle file, int64_t status[3]) {
  struct stat found;
  if (fstat(static_cast<int>(file), &found)) return false;
#if defined(__APPLE__)
  const timespec modified = found.st_mtimespec, changed = found.st_ctimespec;
#else
  const timespec modified = found.st_mtim, changed = found.st_ctim;
#endif
  const auto nanoseconds = [](timespec time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1000000000 + time.tv_nsec);
  };
  status[0] = found.st_size, status[1] = nanoseconds(modified), status[2] = nanoseconds(changed);
  return true;
}

void* allocate_pages(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
#if defined(MADV_HUGEPAGE)
  if (size >= 2 << 20) madvise(start, size, MADV_HUGEPAGE);
#endif
  return start;
}

void free_pages(void* start, size_t size) { munmap(start, size); }

#endif

}  // namespace tfs
