"""What a writer may replace: the files that it found when it opened, and none of another rank."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from .._core.errors import error_of
from .._core.machine import LAUNCHERS, number_in
from .._storage.io.names import shown, split
from .._storage.metadata.manifest import INDEX_FOLDER
from .pending import already_exists
from .publication import RANK_SUFFIX
from .target import AnyPublication, Target

_T = TypeVar("_T")
# They are the same in all ranks of a job, and mostly differ in the next job.
_JOB_VARIABLES = ("TORCHELASTIC_RUN_ID", "MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE")


class Conflict(Exception):
    """Internal: publishing would delete another writer's file. The caller adds a remedy."""

    def __init__(self, path: str, writer: str) -> None:
        super().__init__(path, writer)
        self.path = shown(path)
        self.problem = f"{self.path} was written by {writer}"

    def error(self, remedy: str, outcome: str = "") -> FileExistsError:
        return error_of(FileExistsError, self.problem + outcome, remedy=remedy, path=self.path)


class Claim:
    """It pickles. `old` are the paths of the files that have the writer's name at that moment."""

    def __init__(self, target: Target, old: Sequence[str]) -> None:
        self.target, self._found = target, target.survey(old)
        self._refuse_other_rank(old)

    def redeem(self, publication: AnyPublication, old: Sequence[str], first: str) -> None:
        """Raises Conflict unless `old` may be replaced by the files that start with `first`."""
        self._refuse_other_rank(old)
        for path, state in self.target.survey(old).items():
            if self._found.get(path) != state:
                raise Conflict(path, "another writer while this one was open")
        # Or a rank that opens only after this one has closed would see an earlier run's files.
        if signature := _signature():
            publication.add_side_file(self._signature_path(first), signature)

    def _refuse_other_rank(self, old: Sequence[str]) -> None:
        if old and (mine := _signature()):
            theirs = self.target.filesystem.read_if_present(self._signature_path(old[0])) or b""
            job, _, rank = theirs.partition(b" ")
            if theirs != mine and job == mine.partition(b" ")[0]:
                raise Conflict(old[0], f"rank {rank.decode(errors='replace').strip()} of this job")

    def _signature_path(self, path: str) -> str:
        return self.target.inside(f"{INDEX_FOLDER}/{split(path)[1]}{RANK_SUFFIX}")


def claim_for_writer(target: Target, old: Sequence[str], overwrite: bool, remedy: str) -> Claim:
    """`remedy` is for ranks that share a name."""
    try:
        claim = Claim(target, old)
    except Conflict as conflict:
        raise conflict.error(f"{remedy}. If it is to be replaced, delete it first") from None
    if old and not overwrite:
        raise already_exists(old[0])
    return claim


def publish_or_set_aside(
    claim: Claim,
    name: str,
    stage: Callable[[AnyPublication, Target, Claim | None], _T],
    remedy: str,
    has_indexes: bool = True,
) -> _T:
    """In a conflict the records go into a hidden folder, as they may be hard to make again."""
    try:
        with claim.target.publishing([name], has_indexes=has_indexes) as publication:
            return stage(publication, claim.target, claim)
    except Conflict as conflict:
        aside = claim.target.aside(name)
        with aside.publishing([name], has_indexes=has_indexes) as publication:
            stage(publication, aside, None)
        outcome = f", and stays. This writer's records are in {shown(aside.folder)}"
        raise conflict.error(remedy, outcome) from None


def _signature() -> bytes | None:
    """The job and the rank, in a job of several. Writers must not import torch to find out."""
    group = sys.modules.get("torch.distributed")
    if group and group.is_available() and group.is_initialized():
        rank, ranks = group.get_rank(), group.get_world_size()
    else:
        found = (tuple(map(number_in, names)) for names in (("RANK", "WORLD_SIZE"), *LAUNCHERS))
        rank, ranks = next((each for each in found if each[1] > 1), (0, 1))
    job = hashlib.sha256(ascii([ranks, *map(os.environ.get, _JOB_VARIABLES)]).encode())
    return f"{job.hexdigest()[:16]} {rank}\n".encode() if ranks > 1 else None
