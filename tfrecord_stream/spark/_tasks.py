"""How much work goes into one task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

# Spark's defaults for its own files: spark.sql.files.maxPartitionBytes and openCostInBytes.
MOST_TASK_BYTES, LEAST_TASK_BYTES = 128 << 20, 4 << 20
# What a file costs however small it is. It holds a task to a few hundred of them.
_OPENING_BYTES = 256 << 10


def task_bytes(sizes: Sequence[int], cores: int) -> int:
    """Small enough to give each core a task, unless starting one would cost more than its work."""
    total = sum(max(size, _OPENING_BYTES) for size in sizes)
    return min(MOST_TASK_BYTES, max(LEAST_TASK_BYTES, -(-total // cores)))


def packed(sizes: Sequence[int], limit: int) -> Iterator[range]:
    """Runs of consecutive items that stay within `limit`. A larger item is a run of its own."""
    start = held = 0
    for number, size in enumerate(sizes):
        cost = max(size, _OPENING_BYTES)
        if number > start and held + cost > limit:
            yield range(start, number)
            start, held = number, 0
        held += cost
    if sizes:
        yield range(start, len(sizes))
