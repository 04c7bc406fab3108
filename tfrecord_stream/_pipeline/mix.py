"""`Mix`: the source of a pipeline that draws rows from other pipelines."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.cached import cached_property
from .._core.checks import checked_weights, one_of
from .._core.errors import ConfigError
from .._core.features import VALID, Feature, as_given
from .._core.tuning import Tuning
from .._order.spec import periods_of
from .options import Options
from .outline import Outline, require_agreement
from .pipeline import Pipeline
from .steps.filter import Filter

# These speak of the final items, so a mix takes them and its streams do not.
_FINAL_OPTIONS = ("steps_per_epoch", "last_batch", "rank", "world_size", "lanes", "threads")


@dataclass(frozen=True, eq=False)
class Mix:
    streams: dict[str, Pipeline]
    weights: dict[str, float]
    source_key: str | None
    options: Options

    @classmethod
    def of(
        cls,
        streams: Mapping[str, Pipeline],
        weights: Any,
        stop: str,
        source_key: str | None,
        **options: Any,
    ) -> Mix:
        """It takes the arguments of `tfs.mix`."""
        if unknown := set(options) - {*_FINAL_OPTIONS, "count", "seed"}:
            raise TypeError(
                f"mix does not take {', '.join(sorted(unknown))}. Pass what concerns files and "
                "shuffling to each stream, and add steps such as batch() to the mix."
            )
        if stop == "never":
            raise ValueError('For an endless mix, pass stop="never" to its streams.')
        one_of("stop", stop, "all", "first")
        if not isinstance(source_key, str | None) or source_key == VALID:
            raise TypeError(f"source_key must be the name of a new feature, not {source_key!r}.")
        if not isinstance(weights, Mapping) or weights.keys() != streams.keys():
            raise ValueError(
                f"weights must be a dict with the names {list(streams)}, not {weights!r}."
            )
        checked = checked_weights((repr(name), weights[name]) for name in streams)
        for name, stream in streams.items():
            _require_mixable(name, stream)
        known = [(name, o) for name, stream in streams.items() if (o := _outline(stream))]
        for other in known[1:]:
            require_agreement(*known[0], *other)
        used = [stream for stream, weight in zip(streams.values(), checked, strict=True) if weight]
        is_endless = (all if stop == "first" else any)(stream.is_endless for stream in used)
        each = [stream.source.options for stream in streams.values()]
        inherited: dict[str, Any] = {
            "seed": each[0].seed,
            "shuffle": any(own.shuffle for own in each),
            "max_errors": max(own.max_errors for own in each),
            "stop": "never" if is_endless else stop,
        }
        named = dict(zip(streams, checked, strict=True))
        return cls(placed(streams), named, source_key, Options(**inherited | options))

    @cached_property
    def periods(self) -> dict[str, int]:
        """Of the streams that have a weight."""
        names = sorted(name for name, weight in self.weights.items() if weight)
        return dict(zip(names, periods_of([self.weights[name] for name in names]), strict=True))

    @property
    def tuning(self) -> Tuning:
        return next(iter(self.streams.values())).source.tuning

    @cached_property
    def record_bytes(self) -> int:
        return max(stream.row_bytes for stream in self.streams.values())

    def require_types(self) -> None:
        for stream in self.streams.values():
            if not any(step.gives_types for step in stream.steps):
                stream.source.require_types()


def placed(streams: Mapping[str, Pipeline]) -> dict[str, Pipeline]:
    """Tells each stream where it stands in the mix."""
    found, first_file = {}, 0
    for name, stream in streams.items():
        found[name] = stream.within(name, first_file)
        first_file += stream.file_count
    return found


def _require_mixable(name: str, stream: Pipeline) -> None:
    if any(step.makes_batches for step in stream.steps):
        raise ConfigError(
            f"The stream {name!r} makes batches, and a mix draws single rows",
            remedy="Leave out its batch_size or batch(), and batch the mix",
        )
    for option in _FINAL_OPTIONS:
        if getattr(stream.source.options, option) != getattr(Options, option):
            raise ConfigError(
                f"The stream {name!r} has {option}, which concerns the final items",
                remedy="Pass it to tfs.mix instead",
            )


def _outline(stream: Pipeline) -> Outline | None:
    """Its features, where they are known before anything is read."""
    selection = getattr(stream.source, "selection", None)
    if not isinstance(selection, dict) or not all(isinstance(s, Filter) for s in stream.steps):
        return None
    natural = {"int": "int64", "float": "float32"}
    given = {name: as_given(feature) for name, feature in selection.items()}
    if key := stream.options.record_key:
        given[key] = Feature("int")
    return {
        name: {
            "dtype": natural.get(f.type, "bytes") if f.dtype is None else str(f.dtype),
            "shape": (*[None] * bool(f.sequence), *f.shape),
        }
        for name, f in given.items()
    }
