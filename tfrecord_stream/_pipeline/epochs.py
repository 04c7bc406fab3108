"""What must be settled before a pass: where it starts, how long it is, and how it is dealt."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from .._core.errors import ConfigError, worded
from .._core.warn import warn
from .._order.deal import Deal
from .._order.rest import is_continued
from .._order.slots import restarted
from .._order.spec import OrderSpec
from .._order.state import State, latest_marks
from .._storage.io.names import shown
from . import counting
from .fresh import ends_early, fresh_lanes, fresh_state, has_one_order
from .pipeline import Pipeline
from .sharing import ALONE, Share
from .source import COUNT_REMEDY, Source

_DRY_RUN_REMEDY = (
    "Pass count=True to allow a dry run before each epoch",
    'make the stream endless with stop="never" and give it steps_per_epoch',
)
# With more readers than this, it is likely to matter that each of them runs the steps.
_FEW_READERS = 8


def start(pipeline: Pipeline, epoch: int, ranks: int, workers: int) -> State:
    """The beginning of an epoch."""
    steps, readers = pipeline.options.steps_per_epoch, ranks * max(1, workers)
    if (
        pipeline.is_endless
        and pipeline.window_steps
        and readers > _FEW_READERS
        and has_one_order(pipeline)
    ):
        warn(
            f"To keep the order of the files, each of the {readers} readers runs "
            f"{pipeline.window_steps[-1]} and the steps before it on all the records. If that "
            "order does not matter, pass shuffle=True, and they will share the work."
        )
    state = fresh_state(pipeline, 0 if steps else epoch, readers)
    _warn_of_lost_order(pipeline, state.order.lanes)
    _warn_of_unread_ends(pipeline, False)
    return replace(
        state, epoch=epoch, position=epoch * (steps or 0) * ranks * state.run, ranks=ranks
    )


def ready(pipeline: Pipeline, state: State, ranks: int, share: Share = ALONE) -> State:
    """The same place, with whatever must be known before a pass can start from it."""
    order, size = state.order, pipeline.batch_size or 1
    known = next((each for each in pipeline.learnt if each[0] == order), None)
    if order.is_endless or is_direct(pipeline, order):
        return replace(state, marks=latest_marks(state.marks, known[2])) if known else state
    if order.lengths is None:
        # One lane on one rank has the same order without counts.
        is_needed = ranks > 1 or order.lanes > 1 or not counting.dry_run_bytes(pipeline)
        if _may_count(pipeline, share) and (is_needed or known):
            counted, marks = counting.counted(pipeline, state, share)
            state = replace(restarted(state, state.position, size), order=counted)
            state = counting.with_signposts(pipeline, state, marks)
        elif any(counting.has_rival_ends(own) for _, own in pipeline.walk(order)):
            raise ConfigError(
                f'stop="first" needs the number of rows in each stream, and {_why_not(pipeline)}',
                remedy=(_DRY_RUN_REMEDY[0], 'pass stop="never" to all the streams but one'),
            )
        elif state.run != size:  # A batch must not span lanes that may have ended.
            state = restarted(state, state.position, size)
    if pipeline.is_by_length and pipeline.options.last_batch == "smaller":
        return counting.evened(pipeline, state, ranks, share)
    return state


def is_direct(pipeline: Pipeline, order: OrderSpec) -> bool:
    """Whether the position alone says which records are left."""
    return pipeline.is_plain and not order.rest


def remember(pipeline: Pipeline, state: State) -> None:
    """Lets a later pass of this process over the same endless order profit from the marks."""
    if state.order.is_endless:
        pipeline.learnt.clear()
        pipeline.learnt.append((state.order, state.order, state.marks))


def deal(pipeline: Pipeline, state: State, ranks: int) -> Deal:
    """The rest of the pass."""
    options, source, size = pipeline.options, pipeline.source, pipeline.batch_size or 1
    is_in_turn = keeps_turns(pipeline, state, ranks)
    if pipeline.is_endless:
        steps = options.steps_per_epoch and max(0, options.steps_per_epoch - state.step)
        return Deal(state, None, size, ranks, options.last_batch, steps, is_in_turn)
    end = state.counted_end
    if (
        is_direct(pipeline, state.order)
        and isinstance(source, Source)
        and state.order.mode != "none"
    ):
        end = source.records
    if end is None and ranks > 1:
        hang = f"{ranks} ranks would take unequal steps and hang"
        if pipeline.is_plain:
            remedy = COUNT_REMEDY, 'make the stream endless with stop="never"'
            raise ConfigError(f"Without record counts, {hang}", remedy=remedy)
        problem = f"Without the number of rows, {hang}, and {_why_not(pipeline)}"
        raise ConfigError(problem, remedy=_DRY_RUN_REMEDY)
    return Deal(state, end, size, ranks, options.last_batch, None, is_in_turn)


def keeps_turns(pipeline: Pipeline, state: State, ranks: int) -> bool:
    """Fixed lanes promise one order on any ranks. Steps cost too much for that after a change."""
    is_fixed = pipeline.options.lanes == state.order.lanes
    return is_fixed and (pipeline.is_plain or state.ranks == ranks)


def length(pipeline: Pipeline, place: Callable[[], State], ranks: int, share: Share) -> int:
    """The steps in the whole pass in which `place` lies. list() tolerates only TypeError."""
    pipeline.require_complete()
    options, source = pipeline.options, pipeline.source
    if pipeline.is_endless:
        if not options.steps_per_epoch:
            raise TypeError("An endless stream has no length. Pass steps_per_epoch to give it one.")
        return options.steps_per_epoch
    state = place()
    if is_direct(pipeline, state.order) and isinstance(source, Source):
        if (rows := source.records) is None:
            raise TypeError(f"Without record counts the stream has no length. {COUNT_REMEDY}.")
    elif state.order.lengths or _may_count(pipeline, share):
        rows = sum(state.order.lengths or counting.counted(pipeline, state, share)[0].lengths or [])
        rows += (state.origin - sum(state.used)) * is_continued(state.order)
    else:
        problem = f"The stream's length is the number of its rows, and {_why_not(pipeline)}"
        raise TypeError(f"{problem}. {worded(_DRY_RUN_REMEDY)}.")
    whole = State.fresh(state.order, state.epoch, state.run)
    return Deal(whole, rows, pipeline.batch_size or 1, ranks, options.last_batch).steps or 0


def length_depends_on_lanes(pipeline: Pipeline, share: Share) -> bool:
    """Whether a step that decides it looks beyond its row, or draws by the row's place."""
    return _rows_depend_on_lanes(pipeline) and _may_count(pipeline, share)


def warn_of_empty_epoch(pipeline: Pipeline, state: State, ranks: int) -> None:
    """For a pass that has given nothing. The rest of a resumed epoch may well be empty."""
    if state.position:
        return
    checks = ["the files hold records"]
    if pipeline.window_steps:
        checks.append("the steps let rows through (byte strings are bytes, and equal no str)")
    if pipeline.options.last_batch == "drop":
        needed = (pipeline.batch_size or 1) * ranks
        checks.append(f'there are the {needed:,} rows of one step, as last_batch="drop" demands')
    unit = "batch" if pipeline.is_batched else "row"
    warn(
        f"Epoch {state.epoch} has ended without a {unit}. Check that {', and that '.join(checks)}."
    )


def _warn_of_lost_order(pipeline: Pipeline, lanes: int) -> None:
    """To keep it, every reader would have to read all the files, which are large or remote."""
    source = pipeline.source
    if (
        isinstance(source, Source)
        and len(source.groups) == 1 < lanes
        and not source.options.shuffle
    ):
        cause = "with count=False" if source.options.count is False else "without an index"
        remedy = (
            "Leave that out"
            if source.options.count is False
            else "Run `tfrecord-stream index` on them"
        )
        warn(
            f"The records will not come in file order, because {cause} the {lanes} lanes each read "
            f"their own files. {remedy}, or pass lanes=1 to have every worker read everything. If "
            "the order does not matter, pass shuffle=True."
        )


def _warn_of_unread_ends(stream: Pipeline, may_end: bool) -> None:
    may_end, source = may_end or ends_early(stream), stream.source
    for each in stream.streams.values():
        _warn_of_unread_ends(each, may_end)
    if may_end and isinstance(source, Source) and source.records is None and source.options.shuffle:
        warn(
            f"{shown(source.catalog.info(0).path)} and the other files of its stream have no "
            'counts, so each is read from its start, and under stop="first" no epoch may reach '
            f"its end. {COUNT_REMEDY}."
        )


def _rows_depend_on_lanes(stream: Pipeline, feeds_steps: bool = False) -> bool:
    if not feeds_steps and (stream.is_plain or stream.is_endless):
        return False
    steps = stream.steps if feeds_steps else stream.window_steps
    return (
        stream.options.stop == "first"
        or any(step.needs_window or step.is_random for step in steps)
        or any(
            _rows_depend_on_lanes(s, feeds_steps or bool(steps)) for s in stream.streams.values()
        )
    )


def _may_count(pipeline: Pipeline, share: Share) -> bool:
    count, size = pipeline.options.count, counting.dry_run_bytes(pipeline)
    ranks = min(share.ranks, fresh_lanes(pipeline, share.ranks))
    return size <= ranks * pipeline.tuning.dry_run_bytes if count == "auto" else count or not size


def _why_not(pipeline: Pipeline) -> str:
    if pipeline.options.count is False:
        return "count=False rules out counting them in a dry run"
    return 'counting them in a dry run would read more than count="auto" allows'
