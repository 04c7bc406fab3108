"""The native core against its portable twin, with and without vector instructions."""

import itertools
import random

import numpy as np
import pytest

from tests.data import checksum, example, frame
from tfrecord_stream._codec import _native, portable
from tfrecord_stream._codec.ids import Ids
from tfrecord_stream._codec.interface import Column
from tfrecord_stream._codec.strings import Strings
from tfrecord_stream._core.system import handle_of

from .wire import RandomExamples, comparable, entry, field, framed, mutate, packed, tag, varint

KEYS = ["", "a", "b", "label", "eight__8", "nine____9", "sixteen_______16", "é/中", "long/" * 30]


@pytest.fixture(params=["wide", "vector", "scalar"], autouse=True)
def instructions(request):
    _native.allow_wide_vectors(request.param == "wide")
    _native.allow_vector_instructions(request.param != "scalar")
    yield
    _native.allow_wide_vectors(True)
    _native.allow_vector_instructions(True)


def random_schema(rng):
    types, columns = {}, []
    for key in rng.sample(KEYS, rng.randint(1, 5)):
        kind, is_list = rng.choice(["int", "float", "byte"]), rng.random() < 0.25
        count = rng.choice([1, 1, 1, 3] if kind == "byte" else [1, 1, 3, 60])
        types[key] = kind, count, is_list
        for _ in range(rng.choice([0, 1, 1, 2]) if columns else 1):
            joined = kind == "byte" and rng.random() < 0.3
            fallback = (
                RandomExamples(rng, {}, 0).feature(kind, count) if rng.random() < 0.4 else None
            )
            variable = joined or rng.random() < 0.4
            width = 1 if variable and rng.random() < 0.7 else count
            ids = None
            if kind == "byte" and not joined and rng.random() < 0.5:
                words = tuple(rng.sample([b"", b"a", b"b"], rng.randrange(3)))
                ids = Ids(words, rng.choice([0, 7, 1 << 62]), rng.choice([None, -1]))
                fallback = fallback and field(3, packed(*range(count)))
            described = key, kind, is_list, joined, variable, width, fallback
            columns.append(Column(*described, ids=ids, nullable=rng.random() < 0.5))
    return types, columns


def assert_twins_agree(payloads, columns):
    """Returns how many of the payloads the columns accept."""
    names = list(dict.fromkeys(column.key for column in columns))
    readers = [
        lambda codec, *frames: codec.records(*frames, None),
        lambda codec, *frames: codec.records(*frames, names),
        lambda codec, *frames: codec.ColumnParser(columns, True).parse(*frames),
        lambda codec, *frames: codec.ColumnParser(columns).parse(*frames),
    ]
    for read in readers:
        bad = read(_native, *framed(payloads))[1]
        expected_bad = read(portable, *framed(payloads))[1]
        assert bad == expected_bad, [payloads[row].hex() for row in set(bad) ^ set(expected_bad)]
        good = framed([payload for row, payload in enumerate(payloads) if row not in bad])
        assert comparable(read(_native, *good)) == comparable(read(portable, *good))
    return len(payloads) - len(bad)


@pytest.mark.parametrize("quirks", [0, 0.03, 0.25])
def test_valid_examples_parse_alike(quirks):
    accepted = 0
    for seed in range(100):
        rng = random.Random(seed)
        types, columns = random_schema(rng)
        make = RandomExamples(rng, types, quirks)
        accepted += assert_twins_agree([make() for _ in range(10)], columns)
    assert accepted > 100


def test_mutated_examples_are_accepted_and_refused_alike():
    accepted = 0
    for seed in range(300):
        rng = random.Random(seed)
        types, columns = random_schema(rng)
        make = RandomExamples(rng, types, rng.choice([0, 0.1]))
        accepted += assert_twins_agree([make(), *(mutate(rng, make()) for _ in range(20))], columns)
    assert 800 < accepted < 5500


@pytest.mark.parametrize("size", [*range(34), 106, 107, 108, 130])
def test_a_predicted_layout_notices_any_changed_byte(size):
    key, other = ("k" * 200)[:size], "z"
    record = {key: 300, other: 1.5, "unwanted": -1, "words": [b"a"]}
    columns = [Column(key, "int", fallback=field(3, packed(7))), Column(other, "float")]
    columns.append(Column("words", "byte", variable=True))
    usual, payloads = example(record), []
    for at in range(len(usual)):
        for change in (1, 0x80):
            changed = usual[:at] + bytes([usual[at] ^ change]) + usual[at + 1 :]
            payloads += [usual] * 3 + [changed]
    payloads += [
        example({**record, key: -1 >> n << n if n % 2 else (1 << n) - 1}) for n in range(64)
    ]
    assert assert_twins_agree(payloads, columns) > len(payloads) * 3 // 4


@pytest.mark.parametrize("size", [*range(18), 22, 23, 31, 106, 107, 108])
def test_rows_that_are_matched_in_groups_notice_any_changed_byte(size):
    key = ("k" * 200)[:size]
    record = {key: 300, "z" + key[1:]: 1.5, "unwanted": 5, "word": b"a", "x": 0.5, "last": 1}
    columns = [Column(key, "int", fallback=field(3, packed(7))), Column("z" + key[1:], "float")]
    columns += [Column("last", "int"), Column("word", "byte", ids=Ids((), 1000, None))]
    usual, parser, refused = example(record), _native.ColumnParser(columns), 0
    for at, change in itertools.product(range(len(usual)), (1, 0x80)):
        changed = usual[:at] + bytes([usual[at] ^ change]) + usual[at + 1 :]
        buffers, table = framed([usual, changed])
        alone, is_bad = parser.parse(buffers, table[1:])
        # Groups start after a run of matches. The change meets each place in one.
        row = 24 + (at + change // 64) % 4
        parsed, bad = parser.parse(buffers, table[(np.arange(36) == row).astype(int)])
        assert bad == [row] * len(is_bad)
        assert [each[0][row] for each in parsed] == [each[0][0] for each in alone]
        refused += len(bad)
    assert 0 < refused < 2 * len(usual)


def test_rows_that_are_matched_in_groups_hold_numbers_of_every_size():
    rng, names = random.Random(0), ["a", "label", "a key of more than sixteen bytes", "last"]
    numbers = np.array(
        [[rng.getrandbits(rng.randint(1, 64)) * (row > 0) for _ in names] for row in range(2001)],
        np.uint64,
    ).view(np.int64)
    payloads = [example(dict(zip(names, row, strict=True))) for row in numbers.tolist()]
    parsed, bad = _native.ColumnParser([Column(n, "int") for n in names]).parse(*framed(payloads))
    assert not bad and [column[0].tolist() for column in parsed] == numbers.T.tolist()


def test_predicted_numbers_survive_when_later_records_are_far_larger():
    """The columns then get more room, in the middle of a run of matches."""
    records = [{"n": n, "text": b"x" * (10 if n < 300 else 4000)} for n in range(2000)]
    records[200]["extra"] = 1
    parser = _native.ColumnParser([Column("n", "int"), Column("text", "byte")])
    parsed, bad = parser.parse(*framed(map(example, records)))
    assert not bad and parsed[0][0].tolist() == list(range(2000))


def test_long_defaults_in_small_records_do_not_reserve_room_for_large_ones():
    """At the rate of the first records, the column would take over 100 GB."""
    records = [{"n": 1}] * 8 + [{"ids": [5], "text": bytes(1 << 20)}] * 56
    ids = Column("ids", "int", variable=True, fallback=field(3, packed(*[0] * 100_000)))
    parsed, bad = _native.ColumnParser([ids]).parse(*framed(map(example, records)))
    assert not bad and parsed[0][0].tolist() == [0] * 800_000 + [5] * 56


@pytest.mark.parametrize(
    ("kind", "steps"), [("float", [0.5, 1.5, 2.5]), ("int", [1, 300, 1 << 50, -1, 2, 1 << 56, 3])]
)
def test_steps_of_single_numbers_and_short_lists_notice_any_changed_byte(kind, steps):
    usual = example({"list": steps}, {"steps": steps})
    columns = [Column("steps", kind, sequence=True), Column("list", kind, variable=True)]
    payloads = [
        usual[:at] + bytes([usual[at] ^ change]) + usual[at + 1 :]
        for at in range(len(usual))
        for change in (0, 1, 2, 8, 0x80)
    ]
    assert len(usual) < assert_twins_agree(payloads, columns) < len(payloads)


def test_varints_of_every_length_decode_at_every_alignment():
    rng = random.Random(0)
    parser = _native.ColumnParser([Column("x", "int", variable=True)])
    for size in range(200):
        most = rng.choice([7, 14, 21, 28, 29, 35, 64])
        values = [rng.getrandbits(rng.randint(1, most)) for _ in range(size)]
        payload = field(1, entry(b"x", field(3, packed(*values))))
        decoded = parser.parse(*framed([payload]))[0][0][0]
        assert decoded.view(np.uint64).tolist() == values


@pytest.mark.parametrize("most", [7, 14, 28, 35, 64])
def test_short_lists_decode_whatever_the_sizes_of_their_varints(most):
    rng = random.Random(most)
    rows = [[rng.getrandbits(rng.randint(1, most)) for _ in range(n % 35)] for n in range(3000)]
    payloads = [field(1, entry(b"x", field(3, packed(*row)))) for row in rows]
    parsed, bad = _native.ColumnParser([Column("x", "int", variable=True)]).parse(*framed(payloads))
    assert not bad and np.diff(parsed[0][1]).tolist() == list(map(len, rows))
    assert parsed[0][0].view(np.uint64).tolist() == [value for row in rows for value in row]


@pytest.mark.parametrize("bits", [7, 16, 28])
def test_long_lists_in_a_column_of_many_megabytes_decode_at_every_alignment(bits):
    """Such a column is written past the cache, in whole lines."""
    rng = random.Random(bits)
    sizes = [*range(505, 521), *range(1015, 1100), 5000, 3, 0]
    lists = [[rng.getrandbits(rng.randint(1, bits)) for _ in range(size)] for size in sizes]
    # The vector code stops at a long varint.
    lists += [[*lists[-3][:at], 1 << 40, *range(700)] for at in (0, 1, 7, 8, 9, 600, 1024, 1100)]
    rows = [[1] * 600_000, *lists, *rng.sample(lists, len(lists))]
    payloads = [field(1, entry(b"x", field(3, packed(*row)))) for row in rows]
    parsed, bad = _native.ColumnParser([Column("x", "int", variable=True)]).parse(*framed(payloads))
    assert not bad and parsed[0][0].tolist() == [value for row in rows for value in row]


@pytest.mark.parametrize("tail", [b"\x80", b"\x80" * 10 + b"\x01", b"\xff" * 40 + b"\x01"])
@pytest.mark.parametrize("lead", [0, 5, 7, 23, 24, 31, 50])
def test_an_unfinished_or_overlong_varint_is_refused(lead, tail):
    payload = field(1, entry(b"x", field(3, field(1, bytes(lead) + tail))))
    assert assert_twins_agree([payload], [Column("x", "int", variable=True)]) == 0


@pytest.mark.parametrize(("depth", "accepted"), [(50, 1), (100, 1), (101, 0), (200_000, 0)])
def test_unknown_groups_nest_up_to_a_limit(depth, accepted):
    payload = field(1, entry(b"x", field(3, packed(1)))) + tag(9, 3) * depth + tag(9, 4) * depth
    assert assert_twins_agree([payload], [Column("x", "int")]) == accepted


@pytest.mark.parametrize(
    "key",
    [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"long ascii start, then \xe4"],
)
def test_a_key_that_is_not_utf8_is_refused(key):
    payload = field(1, entry(b"x", field(3, packed(1))), entry(key, b""))
    assert assert_twins_agree([payload], [Column("x", "int")]) == 0


def test_a_length_beyond_the_payload_is_refused():
    payloads = [tag(1, 2) + varint(size) for size in (1, 1 << 31, 1 << 32, 1 << 63, -1)]
    assert assert_twins_agree(payloads, [Column("x", "int", variable=True)]) == 0


def test_checksums_agree_at_every_size_and_alignment():
    data = random.Random(0).randbytes(60_000)
    for size in [*range(700), 12_287, 12_288, 12_289, 24_700, 59_000]:
        part = memoryview(data)[size % 9 : size % 9 + size]
        assert _native.masked_crc(part).to_bytes(4, "little") == checksum(part)


def test_frames_match_vectors_that_tensorflow_accepts():
    data = bytes.fromhex("000000000000000029039807d8ea82a2040000000000000042455204616161617dbfe37f")
    for codec in (_native, portable):
        assert codec.split_frames(data).tolist() == [0, 16, 36]
        assert codec.payloads([data], np.array([[0, 0, 16], [0, 16, 20]])) == ([b"", b"aaaa"], [])


def test_damaged_framing_is_judged_alike():
    rng, bad = random.Random(0), 0
    for _ in range(500):
        frames = [frame(rng.randbytes(rng.randrange(30))) for _ in range(4)]
        data, start = mutate(rng, b"".join(frames)), rng.randrange(100)
        assert _native.split_frames(data).tolist() == portable.split_frames(data).tolist()
        assert _native.find_header(data, start) == portable.find_header(data, start)
        table = np.array([[0, 0, min(len(frames[0]), len(data))]])
        assert _native.payloads([data], table) == portable.payloads([data], table)
        assert _native.bad_frames([data], table) == portable.bad_frames([data], table)
        bad += len(_native.bad_frames([data], table))
    assert 50 < bad < 450


@pytest.mark.parametrize(
    "row", [(1, 0, 4), (-1, 0, 4), (0, -1, 4), (0, 0, 17), (0, 1 << 62, 1 << 62)]
)
def test_a_frame_outside_its_buffer_is_refused(row):
    with pytest.raises(IndexError):
        _native.payloads([bytes(16)], np.array([row]))


@pytest.mark.parametrize("joins", [False, True])
def test_lists_of_long_strings_stay_intact_while_their_memory_is_reused(tmp_path, joins):
    rng = random.Random(0)
    videos = [
        [rng.randbytes(rng.randrange(1500, largest)) for _ in range(rng.randint(1, 12))]
        for largest in [3000, 12_000, 90_000] * 20
    ]
    frames = [frame(example({"a": video})) for video in videos]
    (tmp_path / "data").write_bytes(b"".join(frames))
    sizes = np.array([len(each) for each in frames])
    parser, kept = _native.ColumnParser([Column("a", "byte", variable=True)], False, joins), []
    with open(tmp_path / "data", "rb") as file:
        handles = 0 * sizes + handle_of(file.fileno())
        ranges = np.column_stack([handles, sizes.cumsum() - sizes, sizes])
        for _ in range(60):
            rows = rng.sample(range(60), rng.choice([1, 8, 30]))
            expected = [string for row in rows for string in videos[row]]
            ((found, *_),), _ = parser.parse_files(ranges[rows])
            assert not (joins and isinstance(found, list))
            found = found if isinstance(found, list) else Strings(*found).tolist()
            assert list(map(hash, found)) == list(map(hash, expected))
            kept.append((found[::3], expected[::3]))
    assert all(found == expected for found, expected in kept)


def test_frames_that_are_read_from_files_parse_alike(tmp_path):
    rng = random.Random(0)
    columns = [Column("a", "byte", variable=True), Column("b", "byte", variable=True)]
    columns += [columns[0], Column("n", "int")]

    def strings():
        return [
            rng.randbytes(rng.choice([0, 9, 40_000, 300_000])) for _ in range(rng.randint(1, 2))
        ]

    frames = [frame(example({"a": strings(), "b": strings(), "n": n})) for n in range(30)]
    (tmp_path / "data").write_bytes(b"".join(frames))
    sizes = np.array([len(each) for each in frames])
    parsers = [codec.ColumnParser(columns) for codec in (_native, portable)]
    with open(tmp_path / "data", "rb") as file:
        handle = handle_of(file.fileno())
        ranges = np.column_stack([0 * sizes + handle, sizes.cumsum() - sizes, sizes])
        for _ in range(10):  # Each call may reuse the memory of the last.
            rows = ranges[rng.sample(range(30), 8)]
            native, expected = (comparable(each.parse_files(rows)) for each in parsers)
            assert native == expected
        ranges[[3, 7, 29], [0, 1, 2]] += [10_000, 1, 1]
        assert [each.parse_files(ranges)[1] for each in parsers] == [[3, 7, 29]] * 2
        for codec in (_native, portable):
            buffer, reads = codec.allocate(20), [[handle, 5, 20, 0]]
            assert codec.read_into(buffer, np.array(reads)) == -1
            assert buffer.tobytes() == frames[0][5:25]
            reads.append([handle, sizes.sum() - 1, 2, 0])
            assert codec.read_into(buffer, np.array(reads)) == 1


@pytest.mark.parametrize("codec", [_native, portable])
@pytest.mark.parametrize("seed", range(20))
def test_neighbouring_ranges_are_read_as_if_alone(tmp_path, codec, seed):
    rng, rows, expected, failed = random.Random(seed), [], b"", -1
    contents = [rng.randbytes(300_000) for _ in range(2)]
    for number, content in enumerate(contents):
        (tmp_path / str(number)).write_bytes(content)
    file = offset = 0
    # With odd seeds, the ranges go on beyond the end of a file.
    while offset < (310_000 if seed % 2 else 270_000):
        size = rng.choice([0, 1, 30, 30, 30, 700, 9000] if seed % 3 else [30])
        if failed < 0 and size and offset + size > len(contents[file]):
            failed = len(rows)
        rows.append([file, offset, size, len(expected)])
        expected += contents[file][offset : offset + size].ljust(size)
        offset = max(0, offset + rng.choice([-50, 0, 30, 31, 4000, 8000]))
        file ^= rng.random() < 0.01
    buffer, paths = codec.allocate(len(expected)), [bytes(tmp_path / name) for name in "01"]
    assert codec.read_into(buffer, np.array(rows), paths) == failed
    whole = len(expected) if failed < 0 else rows[failed][3]
    assert buffer[:whole].tobytes() == expected[:whole]


@pytest.mark.parametrize("every", [1, 2, 7, 64, 1000])
def test_lines_are_found_among_any_bytes(every):
    rng = random.Random(every)
    for alphabet in b"\n", b"\n\x8a\x0b\t\0\xff", b"\n" + bytes(range(256)):
        for size in (*range(140), 5000):
            text, before = bytes(rng.choices(alphabet, k=size)), rng.randrange(100)
            ends = [at + 1 for at, byte in enumerate(text) if byte == ord("\n")]
            expected = [end for n, end in enumerate(ends, before + 1) if n % every == 0]
            for codec in _native, portable:
                marks, lines = codec.mark_lines(text, every, before)
                assert (marks.tolist(), lines) == (expected, before + len(ends))


@pytest.mark.parametrize("size", [9, 16_383, 16_384, 24_700, 49_152, 100_001])
def test_a_string_is_copied_to_any_place_while_every_bit_of_it_is_checked(tmp_path, size):
    rng, parser = random.Random(size), _native.ColumnParser([Column("a", "byte")])
    strings = [rng.randbytes(size + 30 + extra) for extra in range(70)]
    frames = [frame(example({"a": each})) for each in strings]
    sizes = np.array([len(each) for each in frames])
    starts, data = sizes.cumsum() - sizes, np.frombuffer(b"".join(frames), np.uint8).copy()

    def parse(room):
        (tmp_path / "data").write_bytes(data)
        with open(tmp_path / "data", "rb") as file:
            ranges = np.column_stack([0 * sizes + handle_of(file.fileno()), starts, sizes])
            return parser.parse_files(ranges, (), None, room)

    room = np.zeros(len(data), np.uint8)
    ((buffer, offsets), *_), *_ = parse(room)[0]
    assert [buffer[a:b].tobytes() for a, b in itertools.pairwise(offsets)] == strings
    assert (buffer is room, room[offsets[-1] :].any()) == (True, False)
    with pytest.raises(IndexError):
        parse(room[1:])
    data[starts + np.linspace(12, sizes[0] - 1, 70, dtype=int)] ^= 4
    assert parse(room)[1] == parse(None)[1] == list(range(70))


def paged(tmp_path, blocks, page):
    paths = []
    for number, block in enumerate(blocks):
        sums = [checksum(block[at : at + page]) for at in range(0, len(block), page)]
        (tmp_path / str(number)).write_bytes(b"".join(sums) + block)
        paths.append(bytes(tmp_path / str(number)))
    return paths, np.array([len(block) for block in blocks]), page


@pytest.mark.parametrize("codec", [_native, portable])
def test_each_page_and_the_rest_get_a_checksum(codec):
    for size in range(10):
        block = bytes(range(size))
        expected = b"".join(checksum(block[at : at + 4]) for at in range(0, size, 4))
        assert codec.checksums(block, 4).astype("<u4").tobytes() == expected


@pytest.mark.parametrize("codec", [_native, portable])
def test_any_range_of_pages_lands_in_its_place_and_nowhere_else(tmp_path, codec):
    blocks = [random.Random(size).randbytes(size) for size in (2, 3, 54, 56)]
    files = paged(tmp_path, blocks, 3)
    for number, block in enumerate(blocks):
        for start, end in itertools.combinations_with_replacement(range(len(block) + 1), 2):
            buffer = np.full(end - start + 6, 7, np.uint8)
            rows = np.array([[number, start, end - start, 2], [0, 1, 1, len(buffer) - 1]])
            assert codec.read_pages(buffer, rows, *files)
            assert buffer.tobytes() == b"\7\7" + block[start:end] + b"\7\7\7" + blocks[0][1:]


@pytest.mark.parametrize("codec", [_native, portable])
def test_damage_fails_just_the_ranges_that_touch_its_page(tmp_path, codec):
    files, path = paged(tmp_path, [bytes(range(14))], 4), tmp_path / "0"
    stored, buffer = path.read_bytes(), codec.allocate(14)
    for place in range(len(stored)):
        page = place % 16 // 4  # Four checksums, and then four pages.
        flipped = stored[:place] + bytes([stored[place] ^ 1]) + stored[place + 1 :]
        cut = range(page if place >= 16 else 0, 4)
        for content, bad in ((flipped, [page]), (stored[:place], cut)):
            path.write_bytes(content)
            for start, end in itertools.combinations(range(15), 2):
                is_whole = {at // 4 for at in range(start, end)}.isdisjoint(bad)
                rows = np.array([[0, start, end - start, 0]])
                assert codec.read_pages(buffer, rows, *files) == is_whole
    path.unlink()
    assert not codec.read_pages(buffer, np.array([[0, 0, 1, 0]]), *files)


@pytest.mark.parametrize("row", [[0, -1, 2, 0], [0, 13, 2, 0], [0, 0, 9, 0], [1, 0, 1, 0]])
def test_a_range_outside_its_block_or_buffer_is_refused(tmp_path, row):
    with pytest.raises(IndexError):
        _native.read_pages(_native.allocate(8), np.array([row]), *paged(tmp_path, [bytes(14)], 4))


@pytest.mark.parametrize("codec", [_native, portable])
def test_long_strings_are_copied_whole_at_every_alignment(codec):
    rng = random.Random(0)
    for shift in range(66):
        parts = [rng.randbytes(size) for size in (shift, 16_383, 0, 16_384, 40_000 + shift)]
        joined = b"".join(parts)
        buffer = bytearray(b"x" * (len(joined) + 2))
        codec.join_into(memoryview(buffer)[1:], [*parts[:-1], np.frombuffer(parts[-1], np.uint8)])
        assert buffer == b"x" + joined + b"x"
        assert codec.strings(joined, np.array(list(map(len, parts)))) == parts
    with pytest.raises(IndexError):
        codec.join_into(memoryview(buffer)[3:], parts)
    assert buffer == b"x" + joined + b"x"


@pytest.mark.parametrize("size", [0, 1, 2, 3, 63, 64, 65, 255, 256, 1000, 4096, 32768, 100_003])
def test_permutations_agree(size):
    for key in 0, 1, 2**63, 2**64 - 1:
        whole = _native.permutation(key, size)
        assert whole.tolist() == portable.permutation(key, size).tolist()
        assert sorted(whole.tolist()) == list(range(size))


@pytest.mark.parametrize("twin", [_native, portable])
def test_runs_of_frames_become_a_table(twin):
    bounds = [np.array([100, 120, 150]), np.array([7]), np.array([0, 16])]
    facts = np.array([[0, -100, 0, 5, 10, 0], [1, 0, 0, 6, 0, 0], [2, 0, 0, 7, 3, 1000]])
    assert twin.tabulate(bounds, facts).tolist() == [
        [0, 0, 20, 5, 10, 100],
        [0, 20, 30, 5, 11, 120],
        [2, 0, 16, 7, 3, 1000],
    ]
    assert twin.tabulate([], np.empty((0, 6), np.int64)).shape == (0, 6)
