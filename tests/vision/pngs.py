"""Writes every kind of PNG that the standard defines. Pillow writes only a few."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
# Each colour type with each of its depths.
KINDS = [(kind, bits) for kind in (GREY, PALETTE) for bits in (1, 2, 4)]
KINDS += [(PALETTE, 8), *((k, bits) for k in (GREY, RGB, GREY_ALPHA, RGBA) for bits in (8, 16))]
COLOURS = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)
FILTERS = (0, 1, 2, 3, 4)
# Each pass's first row and column, and its steps.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
_ADAM7 += [(1, 0, 2, 1)]


def chunk(name, contents=b""):
    checksum = struct.pack(">I", zlib.crc32(name + contents))
    return struct.pack(">I", len(contents)) + name + contents + checksum


def header(height, width, kind=RGB, bits=8, interlaced=False):
    fields = struct.pack(">IIBBBBB", width, height, bits, kind, 0, 0, interlaced)
    return SIGNATURE + chunk(b"IHDR", fields)


def samples(kind, bits, height, width, seed=0):
    dtype = np.uint16 if bits == 16 else np.uint8
    return np.random.default_rng(seed).integers(0, 2**bits, (height, width, CHANNELS[kind]), dtype)


def filtered(values, bits, interlaced=False, filters=FILTERS):
    """The rows take the filters in turn."""
    passes = _ADAM7 if interlaced else [(0, 0, 1, 1)]
    parts = (values[top::down, left::across] for top, left, down, across in passes)
    return b"".join(_filtered(part, bits, filters) for part in parts if part.size)


def png(values, kind, bits, *, interlaced=False, transparency=None, pieces=1, filters=FILTERS):
    stream = zlib.compress(filtered(values, bits, interlaced, filters))
    size = -(-len(stream) // pieces)
    return b"".join(
        [
            header(*values.shape[:2], kind, bits, interlaced),
            chunk(b"tEXt", b"Comment\0of no account"),
            chunk(b"PLTE", COLOURS[: 2**bits].tobytes()) if kind == PALETTE else b"",
            b"" if transparency is None else chunk(b"tRNS", transparency),
            *(chunk(b"IDAT", stream[at : at + size]) for at in range(0, len(stream), size)),
            chunk(b"IEND"),
        ]
    )


def _filtered(values, bits, filters):
    height, step = len(values), max(1, values.shape[2] * bits // 8)
    if bits < 8:
        rows = np.packbits(np.unpackbits(values, axis=2)[..., -bits:].reshape(height, -1), axis=1)
    else:
        rows = np.ascontiguousarray(values, f">u{bits // 8}").view(np.uint8).reshape(height, -1)
    around = np.pad(rows.astype(int), [(1, 0), (step, 0)])
    left, above, corner = around[1:, :-step], around[:-1, step:], around[:-1, :-step]
    three = np.stack([left, above, corner])
    paeth = np.choose(abs(left + above - corner - three).argmin(axis=0), three)
    filters = np.resize(filters, (height, 1))
    guesses = np.choose(filters, [0 * left, left, above, (left + above) // 2, paeth])
    return np.hstack([filters, (rows - guesses) % 256]).astype(np.uint8).tobytes()
