"""The calls that differ between Linux, macOS and Windows. platform.h is its twin in C++.

A handle is what the system reads a file by: its descriptor, or on Windows the HANDLE behind that.
Paths are spelt with "/" everywhere, which Windows takes too. "C:" then means the top of a drive.
"""

from __future__ import annotations

import contextlib
import errno
import mmap
import os
import secrets
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

IN_USE_REMEDY = "Close the program that has it open"
# Elsewhere it would cost a copy even of what is in memory already.
CAN_PRELOAD = sys.platform == "linux"
_LOCK_NAME = ".tfrecord-stream.lock"

if sys.platform == "win32":
    import ctypes
    import io
    import msvcrt
    import re
    import time
    from ctypes import wintypes

    import numpy as np

    _ACCESS_DENIED, _SHARING_VIOLATION, _END_OF_FILE, _INVALID_NAME = 5, 32, 38, 123
    _GENERIC_READ, _SHARE_EVERYTHING, _OPEN_EXISTING = 0x80000000, 7, 3
    _LARGEST_TRANSFER = 1 << 30
    # Seconds between tries. Virus scanners and indexers hold a new file for a moment.
    _PAUSES = (0.001, 0.01, 0.05, 0.2, 0.5, 1.0)

    class _Overlapped(ctypes.Structure):
        _fields_ = (
            ("private", ctypes.c_void_p * 2),
            ("offset", ctypes.c_uint64),
            ("event", wintypes.HANDLE),
        )

    # Not ctypes.windll, whose prototypes other libraries share.
    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _POINTER, _DWORD = ctypes.c_void_p, wintypes.DWORD
    _kernel.CreateFileW.argtypes = (
        *(wintypes.LPCWSTR, _DWORD, _DWORD, _POINTER),
        *(_DWORD, _DWORD, _POINTER),
    )
    _kernel.CreateFileW.restype = ctypes.c_ssize_t
    _kernel.ReadFile.argtypes = (_POINTER, _POINTER, _DWORD, _POINTER, _POINTER)
    _kernel.WriteFile.argtypes = _kernel.ReadFile.argtypes
    _kernel.GetProcessAffinityMask.argtypes = (_POINTER, _POINTER, _POINTER)

    def at_fork(**hooks: Callable[[], object]) -> None:
        """Nothing forks here."""

    def open_to_read(path: str | bytes) -> int:
        """A descriptor. Unlike one from os.open, it lets others rename and remove the file."""
        if "\0" in (name := os.fsdecode(path)):
            raise ValueError("embedded null character")
        handle = _kernel.CreateFileW(
            name, _GENERIC_READ, _SHARE_EVERYTHING, None, _OPEN_EXISTING, 0, None
        )
        if handle == -1:
            code = ctypes.get_last_error()
            raise OSError(0, ctypes.FormatError(code).rstrip("."), name, code)
        try:
            return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
        except OSError:
            _kernel.CloseHandle(_POINTER(handle))
            raise

    def handle_of(descriptor: int) -> int:
        return msvcrt.get_osfhandle(descriptor)

    def read_at(handle: int, size: int, offset: int) -> bytes:
        buffer = memoryview(np.empty(size, np.uint8))
        return bytes(buffer[: read_into(handle, buffer, offset)])

    def read_into(handle: int, buffer: memoryview, offset: int) -> int:
        return _transfer(_kernel.ReadFile, handle, buffer, offset)

    def write_at(handle: int, data: memoryview, offset: int) -> int:
        return _transfer(_kernel.WriteFile, handle, data, offset)

    def _transfer(call: Any, handle: int, buffer: memoryview, offset: int) -> int:
        if offset < 0:  # Windows gives some of these a meaning.
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        array, done = np.frombuffer(buffer, np.uint8), _DWORD()
        size, place = min(len(array), _LARGEST_TRANSFER), _Overlapped(offset=offset)
        is_done = call(handle, array.ctypes.data, size, ctypes.byref(done), ctypes.byref(place))
        if not is_done and (code := ctypes.get_last_error()) != _END_OF_FILE:
            raise ctypes.WinError(code)
        return done.value

    def replace(source: str, target: str) -> None:
        """A file that is open cannot be replaced, but it can be moved out of the way."""
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        if not os.path.isfile(target) or not os.access(target, os.W_OK):
            return _patiently(os.replace, source, target)
        aside = temporary_name(target, "replaced")
        try:
            with contextlib.suppress(FileNotFoundError):  # Another writer has moved it.
                _patiently(os.rename, target, aside)
            _patiently(os.replace, source, target)
        except BaseException:
            with contextlib.suppress(OSError):
                os.rename(aside, target)
            raise
        with contextlib.suppress(OSError):
            remove(aside)

    def remove(path: str) -> None:
        _patiently(os.unlink, path)

    def _patiently(call: Callable[..., None], *paths: str) -> None:
        for pause in _PAUSES:
            try:
                return call(*paths)
            except PermissionError as error:
                if error.winerror not in (_ACCESS_DENIED, _SHARING_VIOLATION):
                    raise
            time.sleep(pause)
        call(*paths)

    def is_in_use(error: OSError) -> bool:
        return error.winerror == _SHARING_VIOLATION

    @contextlib.contextmanager
    def locked(folder: str) -> Iterator[None]:
        import filelock

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(filelock.FileLock(f"{folder}/{_LOCK_NAME}"))
            yield

    def change_time(found: os.stat_result) -> int:
        """Only the time of creation is to be had, and from Python 3.12 on it has its own name."""
        return int(getattr(found, "st_birthtime_ns", found.st_ctime_ns))

    def path_in_url(rest: str) -> str:
        path = re.sub(r"\A/(?=[A-Za-z]:)", "", rest.removeprefix("localhost/"))
        return path if re.match(r"[A-Za-z]:|/", path) else f"//{path}"  # It starts with a host.

    def absolute(path: str) -> str:
        # The prefix for long paths would be taken for a wildcard.
        path = re.sub(r"\A//\?/(UNC/)?", lambda found: "//" * bool(found[1]), with_slashes(path))
        return with_slashes(os.path.abspath(os.path.expanduser(path)))

    def with_slashes(path: str) -> str:
        return path.replace("\\", "/")

    def usable_name(name: str) -> str:
        """With "_" for each character that a file's name cannot have."""
        return re.sub(r'[<>:"\\|?*\x01-\x1f]', "_", name)

    def is_unusable_name(error: OSError) -> bool:
        return error.winerror == _INVALID_NAME

    def shell_word(text: str) -> str:
        return text if re.fullmatch(r"[\w./:-]+", text) else f'"{text}"'

    def escape_unprintable_output() -> None:
        """A pipe or file gets the local code page, which lacks most characters."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    @contextlib.contextmanager
    def printing() -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, error.strerror) from None
            raise

    def installed_memory() -> int:
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size.
        _kernel.GlobalMemoryStatusEx(status)
        return int(status[1])

    def affinity(process: int) -> int:
        """This process's, which it has from its parent. A mask covers at most 64 cores."""
        own, every = ctypes.c_size_t(), ctypes.c_size_t()
        _kernel.GetProcessAffinityMask(-1, ctypes.byref(own), ctypes.byref(every))
        return own.value.bit_count() if 0 != own.value != every.value else os.cpu_count() or 1

    def descriptor_limit() -> int:
        return 8192  # The C runtime's.

    class Segment:
        """Named memory. It is promised in full at once, and goes when nothing maps it."""

        def __init__(self, size: int) -> None:
            self.name = f"tfrecord_stream-{secrets.token_hex(16)}"
            self.memory = mmap.mmap(-1, size, tagname=self.name)

        def handle(self) -> Any:
            return self.name, len(self.memory)

    def map_segment(handle: Any) -> mmap.mmap:
        name, size = handle
        memory = mmap.mmap(-1, size, tagname=name)
        if not memory[0]:  # A name that is gone gives new memory, and not an error.
            raise FileNotFoundError(errno.ENOENT, "A worker ended before its batch arrived")
        return memory

    def discard_handle(handle: Any) -> None:
        """A name holds nothing."""

else:
    import fcntl
    import functools
    import resource
    import shlex
    import tempfile
    import weakref
    from multiprocessing import reduction

    _SHARED_FOLDER = "/dev/shm" if sys.platform == "linux" else None
    # Each new DataLoader needs some for its locks.
    _SPARE_SHARED_BYTES = 4 << 20

    def at_fork(**hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def open_to_read(path: str | bytes) -> int:
        return os.open(path, os.O_RDONLY | os.O_CLOEXEC)

    def handle_of(descriptor: int) -> int:
        return descriptor

    def read_at(handle: int, size: int, offset: int) -> bytes:
        """Like the next two, it may do less than it is asked, and is safe beside other threads."""
        return os.pread(handle, size, offset)

    def read_into(handle: int, buffer: memoryview, offset: int) -> int:
        return os.preadv(handle, [buffer], offset)

    def write_at(handle: int, data: memoryview, offset: int) -> int:
        return os.pwrite(handle, data, offset)

    def replace(source: str, target: str) -> None:
        os.replace(source, target)

    def remove(path: str) -> None:
        os.unlink(path)

    def is_in_use(error: OSError) -> bool:
        """Whether it failed because another program has the file open."""
        return False

    @contextlib.contextmanager
    def locked(folder: str) -> Iterator[None]:
        """Keeps out others who lock the folder, if its file system can. It leaves no file.

        It locks a file inside, since on NFS the lock of a folder holds only on one machine.
        filelock would leave that file among the data, where other users could not lock it.
        """
        path = f"{folder}/{_LOCK_NAME}"
        while True:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except PermissionError:  # It may be another user's.
                descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
            try:
                if _holds_lock(descriptor, path):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(OSError):
                            os.unlink(path)
                    return
            finally:
                os.close(descriptor)

    def _holds_lock(descriptor: int, path: str) -> bool:
        """False if the last holder has removed the file meanwhile."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            return os.path.samestat(os.fstat(descriptor), os.stat(path))
        except OSError as error:
            return error.errno not in (errno.ENOENT, errno.ESTALE)

    def change_time(found: os.stat_result) -> int:
        """A time that a copy or an archive cannot give to a file."""
        return found.st_ctime_ns

    def path_in_url(rest: str) -> str:
        """From what follows the two slashes of a file URL."""
        return rest

    def absolute(path: str) -> str:
        # After a link, ".." leads to the parent of its target, which abspath does not know.
        before, dots, after = (os.path.expanduser(path) + "/").rpartition("/../")
        real = os.path.realpath
        if dots and real(before + dots) != real(os.path.abspath(before + dots)):
            return os.path.abspath(f"{real(before + dots)}/{after}")
        return os.path.abspath(before + dots + after)

    def with_slashes(path: str) -> str:
        return path

    def usable_name(name: str) -> str:
        return name

    def is_unusable_name(error: OSError) -> bool:
        return False

    def shell_word(text: str) -> str:
        """Quoted, for a command that the user is to paste."""
        return shlex.quote(text)

    def escape_unprintable_output() -> None:
        """The output is in UTF-8 here."""

    @contextlib.contextmanager
    def printing() -> Iterator[None]:
        """Within it, a write to a closed pipe raises BrokenPipeError."""
        yield

    def installed_memory() -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def affinity(process: int) -> int:
        """How many cores a process may run on. 0 is this one."""
        if sys.platform != "linux":
            return os.cpu_count() or 1
        try:
            return len(os.sched_getaffinity(process))
        except OSError:  # It has ended.
            return len(os.sched_getaffinity(0))

    def descriptor_limit() -> int:
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]

    class Segment:
        """Memory to share, in a file without a name. Set its first byte before sending it."""

        def __init__(self, size: int) -> None:
            self.name = secrets.token_hex(16)
            with tempfile.TemporaryFile(dir=_SHARED_FOLDER, buffering=0) as file:
                room = os.fstatvfs(file.fileno())
                if room.f_blocks and room.f_bavail * room.f_frsize < size + _SPARE_SHARED_BYTES:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                if sys.platform == "linux":  # Writing to a page that has no room is fatal.
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
                self.memory = mmap.mmap(file.fileno(), size)
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor).atexit = False

        def handle(self) -> Any:
            """What another process passes to one of the next two, once."""
            folder = _own_descriptors(os.getpid())
            return f"{folder}/{self._descriptor}" if folder else reduction.DupFd(self._descriptor)

    def map_segment(handle: Any) -> mmap.mmap:
        descriptor = os.open(handle, os.O_RDWR) if isinstance(handle, str) else handle.detach()
        try:
            return mmap.mmap(descriptor, 0)
        finally:
            os.close(descriptor)

    def discard_handle(handle: Any) -> None:
        if not isinstance(handle, str):  # The sender holds a descriptor until it is fetched.
            os.close(handle.detach())

    @functools.cache
    def _own_descriptors(process: int) -> str | None:
        """Where another process can open this one's. Handing one over is ten times slower."""
        with contextlib.suppress(OSError):
            folder = f"/proc/{os.readlink('/proc/self')}/fd"
            if os.stat(folder).st_uid == os.geteuid():
                return folder
        return None


def is_in_memory(descriptor: int, offset: int) -> bool:
    """Whether this byte of a file is known to be in the page cache."""
    if sys.platform == "linux" and hasattr(os, "RWF_NOWAIT"):
        with contextlib.suppress(OSError):
            return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) > 0
    return False


def preload(descriptor: int, offset: int, size: int) -> None:
    """Reads a part of a file into the page cache, without copying it, if `CAN_PRELOAD`.

    Advice would not do: Linux caps it at the device's read-ahead, which Lustre sets to zero.
    """
    if sys.platform == "linux":
        # This raises on a FUSE mount that bypasses the cache, and would download the bytes twice.
        with contextlib.suppress(ValueError):  # The file has been emptied.
            mmap.mmap(descriptor, 1, access=mmap.ACCESS_READ).close()
        with open(os.devnull, "wb", buffering=0) as nowhere:
            while size and (done := os.sendfile(nowhere.fileno(), descriptor, offset, size)):
                offset, size = offset + done, size - done


def write_back(descriptor: int, offset: int) -> None:
    """Starts the disk on the pages from `offset` on, so that an fsync has less to wait for."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # They stay cached, since only clean ones are dropped.
            os.posix_fadvise(descriptor, offset, 0, os.POSIX_FADV_DONTNEED)


def reading(path: str | bytes) -> BinaryIO:
    """Like open(path, "rb"), but it is in no writer's way."""
    return open(path, "rb", opener=lambda name, _: open_to_read(name))


def temporary_name(path: str, suffix: str = "partial") -> str:
    """A hidden name beside `path`, which no glob of data files matches."""
    name = os.path.basename(path)
    return f"{path.removesuffix(name)}.{name[:100]}.{secrets.token_hex(6)}.{suffix}"
