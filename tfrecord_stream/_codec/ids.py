"""Turns byte strings into integer ids, in Python. cpp/ids.cpp is its native twin."""

from __future__ import annotations

from dataclasses import dataclass

from .._core.cached import cached_property

_A, _B, _C = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
# Sums and products are left to grow, and are cut to 64 bits wherever high bits would move down.
_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class Ids:
    """A word's id is its place. Other strings go to the buckets after those, or to `unknown`."""

    vocabulary: tuple[bytes, ...] = ()
    buckets: int = 0
    unknown: int | None = None

    def find(self, text: bytes) -> int | None:
        if (place := self._places.get(text)) is not None:
            return place
        if self.buckets:
            return len(self.vocabulary) + fingerprint(text) % self.buckets
        return self.unknown

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {word: place for place, word in enumerate(self.vocabulary)}


def fingerprint(text: bytes) -> int:
    """FarmHash's Fingerprint64, which TensorFlow's "fast" hash is."""
    size = len(text)
    return (_of_up_to_16 if size <= 16 else _of_up_to_64 if size <= 64 else _of_long)(text) & _MASK


def _word(text: bytes, at: int, size: int = 8) -> int:
    at %= len(text)
    return int.from_bytes(text[at : at + size], "little")


def _turn(bits: int, right: int) -> int:
    bits &= _MASK
    return bits >> right | bits << (64 - right) & _MASK


def _fold(bits: int) -> int:
    bits &= _MASK
    return bits ^ bits >> 47


def _blend(first: int, second: int, factor: int) -> int:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


def _of_up_to_16(text: bytes) -> int:
    size = len(text)
    factor = _C + 2 * size
    if size >= 8:
        head, tail = _word(text, 0) + _C, _word(text, -8)
        return _blend(_turn(tail, 37) * factor + head, (_turn(head, 25) + tail) * factor, factor)
    if size >= 4:
        return _blend(size + (_word(text, 0, 4) << 3), _word(text, -4, 4), factor)
    if not size:
        return _C
    front, back = text[0] + (text[size // 2] << 8), size + 4 * text[-1]
    return _fold(front * _C ^ back * _A) * _C


def _round(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
    return _turn(a + b, 43) + _turn(c, 30) + d, a + _turn(b + salt, 18) + c


def _of_up_to_64(text: bytes) -> int:
    is_short, factor = len(text) <= 32, _C + 2 * len(text)
    head = _word(text, 0) * (_B if is_short else _C)
    outer = _round(head, _word(text, 8), _word(text, -8) * factor, _word(text, -16) * _C, _C)
    hashed = _blend(*outer, factor)
    if is_short:
        return hashed
    ends = (outer[0] + _word(text, -32)) * factor, (hashed + _word(text, -24)) * factor
    return _blend(*_round(_word(text, 16) * factor, _word(text, 24), *ends, head), factor)


def _of_32(text: bytes, at: int, first_seed: int, second_seed: int) -> list[int]:
    start, last = first_seed + _word(text, at), _word(text, at + 24)
    total = start + _word(text, at + 8) + _word(text, at + 16)
    high = _turn(second_seed + start + last, 21) + _turn(total, 44) + start
    return [total + last & _MASK, high & _MASK]


def _of_long(text: bytes) -> int:
    x, y = 81 * _C + _word(text, 0), 81 * _B + 113
    z, v, w = _fold(y * _C + 113) * _C, [0, 0], [0, 0]
    factor, weight = _B, 1
    for at in [*range(0, len(text) - 64, 64), -64]:
        if at < 0:  # The last 64 bytes may overlap the block before them.
            factor, weight = _B + 2 * (z & 0xFF), 9
            w[0] += (len(text) - 1) % 64
            v[0] += w[0]
            w[0] += v[0]
        x = _turn(x + y + v[0] + _word(text, at + 8), 37) * factor ^ w[1] * weight
        y = _turn(y + v[1] + _word(text, at + 48), 42) * factor + v[0] * weight
        y += _word(text, at + 40)
        z = _turn(z + w[0], 33) * factor
        v = _of_32(text, at, v[1] * factor, x + w[0])
        w = _of_32(text, at + 32, z + w[1], y + _word(text, at + 16))
        x, z = z, x
    first = _blend(v[0], w[0], factor) + _fold(y) * _A + z
    return _blend(first, _blend(v[1], w[1], factor) + x, factor)
