"""Why an image is not decoded. Each cause completes a sentence about the image."""

from __future__ import annotations

import struct

from .._core.errors import CorruptRecordError, FeatureError, Refusal, Remedy

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG\r\n\x1a\n"
ARITHMETIC_JPEG = "a JPEG with arithmetic coding"

# Bytes at a place in a file, and the kind that they show.
_SIGNATURES = [
    *((4, b"ftyp" + brand, "a HEIF image") for brand in (b"hei", b"hev", b"mif1", b"msf1")),
    (4, b"ftypavi", "an AVIF"),
    (4, b"ftyp", "an MP4 or QuickTime file"),
    (0, b"\xff\x0a", "a JPEG XL"),
    (4, b"JXL ", "a JPEG XL"),
    (4, b"jP  ", "a JPEG 2000"),
    (0, b"\xff\x4f\xff\x51", "a JPEG 2000"),
    *((0, start, "a kind of TIFF") for start in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")),
    (12, b"CgBI", "a PNG in Apple's own format"),
    (0, b"v/1\x01", "an OpenEXR image"),
    (0, b"#?RADIANCE", "a Radiance HDR image"),
    (0, b"PF\n", "a PFM"),
    (0, b"P7\n", "a PAM"),
    (0, b"qoif", "a QOI image"),
    (0, b"8BPS", "a Photoshop file"),
    (0, b"DDS ", "a DDS texture"),
    (0, b"\0\0\1\0", "an icon file"),
    (0, b"SIMPLE  =", "a FITS file"),
    (0, b"\x93NUMPY", "a NumPy file"),
    (0, b"%PDF", "a PDF"),
    (0, b"<svg", "an SVG"),
    (128, b"DICM", "a DICOM file"),
]
# The markers that start a frame, and what sets them apart.
_FRAMES = {
    **dict.fromkeys([0xC0, 0xC1, 0xC2], ""),
    **dict.fromkeys([0xC3, 0xCB], "a lossless JPEG"),
    **dict.fromkeys([0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE], "a hierarchical JPEG"),
    **dict.fromkeys([0xC9, 0xCA], ARITHMETIC_JPEG),
    0xF7: "a JPEG-LS",
}
_LONGEST_JPEG_SIDE = 65_500


def corrupt(cause: str, remedy: str) -> Refusal:
    return Refusal(cause, (remedy, Remedy.SKIP), CorruptRecordError)


def broken(how: str) -> Refusal:
    # The record's checksums held, so copying the file again would not help.
    return corrupt(f"cannot be decoded: {how}", "Write the file again without it")


def unfit(cause: str, remedy: str) -> Refusal:
    """For a mistake in the arguments. Skipping would drop most of a dataset, or one kind of row."""
    return Refusal(cause, remedy, FeatureError, skippable=False)


def unreadable(kind: str) -> Refusal:
    """For an image that may well be valid."""
    remedy = "Store it as a JPEG or PNG, or turn it into a uint8 array in a map before the decoder"
    cause = f"is {kind}, which neither this package nor the installed Pillow reads"
    return Refusal(cause, (remedy, Remedy.SKIP), FeatureError)


def unusual_kind(data: bytes) -> str:
    """Words for a kind that a decoder may lack. Empty for the usual ones, and for what is none."""
    if data.startswith(JPEG_START):
        return _unusual_jpeg(data)
    return next((kind for at, mark, kind in _SIGNATURES if data.startswith(mark, at)), "")


def _unusual_jpeg(data: bytes) -> str:
    at = len(JPEG_START)
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, length, bits, height, width, channels = struct.unpack_from(">xBHBHHB", data, at)
        if marker not in _FRAMES:
            at += 1 if marker == 0xFF else 2 + length
            continue
        samplings = [divmod(each, 16) for each in data[at + 11 : at + 2 + length : 3]]
        if not width or len(samplings) != channels:
            return ""
        axes = zip(*samplings, strict=True)
        oddities = {
            "a JPEG with 12 bits": bits == 12,
            f"a JPEG with {channels} channels": channels == 2 or channels > 4,
            "a JPEG that gives its height last": not height and b"\xff\xdc" in data,
            f"a JPEG with a side of over {_LONGEST_JPEG_SIDE:,} pixels": (
                max(height, width) > _LONGEST_JPEG_SIDE
            ),
            "a JPEG with fractional subsampling": any(
                0 < each < max(axis) <= 4 and max(axis) % each for axis in axes for each in axis
            ),
            _FRAMES[marker]: True,
        }
        return next(kind for kind, applies in oddities.items() if applies)
    return ""
