import random
import zlib

import pytest

from tfrecord_stream._codec.skimmer import HISTORY_BYTES, Spot, skimmer

SPACING = 50_000


def sample(rng):
    words = [rng.randbytes(rng.randint(1, 9)) for _ in range(rng.choice([3, 2000]))]
    content = b"".join(rng.choices(words, k=100_000))
    strategy = rng.choice([zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_RLE])
    deflater = zlib.compressobj(rng.randint(0, 9), zlib.DEFLATED, 15, rng.randint(1, 9), strategy)
    return content, deflater.compress(content) + deflater.flush()


def spots_in(data, step):
    own = skimmer(False, SPACING)
    parts = (own.feed(data[start : start + step]) for start in range(0, len(data), step))
    return [Spot(*fields) for part in parts for fields in part]


@pytest.mark.parametrize("seed", range(20))
def test_spots_lie_where_zlib_has_got_to_however_the_input_is_cut(seed):
    content, data = sample(random.Random(seed))
    spots = spots_in(data, len(data))
    assert spots == spots_in(data, 7) == spots_in(data, 5_000)
    assert len(spots) >= (len(content) - 2 * HISTORY_BYTES) // (3 * SPACING)
    for spot in spots:
        low, high = (
            len(zlib.decompressobj().decompress(data[: (spot.bit + n) // 8])) for n in (0, 7)
        )
        assert low <= spot.offset <= high


@pytest.mark.parametrize("seed", range(20))
def test_damage_changes_no_earlier_spot_and_gives_none_outside_the_file(seed):
    rng = random.Random(seed)
    _, data = sample(rng)
    whole = spots_in(data, 10_000)
    for _ in range(30):
        at, size = rng.randrange(len(data)), rng.choice([1, 3, 1000])
        spots = spots_in(data[:at] + rng.randbytes(size) + data[at + size :], 10_000)
        earlier = [spot.bit for spot in whole if spot.bit < 8 * at][:-3]
        assert [spot.bit for spot in spots[: len(earlier)]] == earlier
        assert all(spot.bit < 8 * (len(data) + size) for spot in spots)
