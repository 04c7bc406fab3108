"""Which files of a folder or glob are data. docs/files.md states the rule.

A name decides where it can, and otherwise the first bytes do. Files whose names differ only in
their numbers are a family, and are judged together: a damaged shard is then an error, and 100,000
shards cost one read.
"""

from __future__ import annotations

import contextlib
import re
from typing import NamedTuple, TypeAlias

from ..._core.errors import StaleIndexError, error_of
from ..._core.threads import map_parallel
from ..framing.sniff import HEAD_SIZE, RECORDS, STATISTICS, TEXT, kind_of_content
from ..io.filesystem import FileSystem
from ..io.info import FileInfo
from ..io.names import shown, split
from ..io.open_files import OpenFiles
from ..io.source import Listing
from . import file_names
from .file_names import by_form, has_data_suffix, suffix_of

_Family: TypeAlias = list[FileInfo]
PRIVATE_FOLDER = "a folder whose name starts with _"


class LeftOut(NamedTuple):
    paths: list[str]
    reason: str
    # Then the user is warned.
    may_be_data: bool = False
    # Whether it would be news that one of them holds records. The commands then look.
    is_guess: bool = False


class DataFilter:
    """Takes the listings of one folder or glob, and sorts them into data and the rest."""

    def __init__(self, filesystem: FileSystem) -> None:
        self.filesystem = filesystem
        self.left_out: list[LeftOut] = []
        self._data: list[FileInfo] = []
        # The files whose names do not say that they are data, by suffix and by unnumbered name.
        self._unsure: dict[str, dict[str, _Family]] = {}
        # By suffix of metadata: whether shards have it here.
        self._is_misused: dict[str, bool] = {}

    def enters(self, folder: str) -> bool:
        """Whether a folder that the user did not name is searched."""
        name = split(folder)[1]
        if file_names.WORKING_FOLDER.fullmatch(name):
            self.left_out.append(LeftOut([folder], "another program's working folder"))
        elif name.startswith("_"):
            self.left_out.append(LeftOut([folder], PRIVATE_FOLDER))
        else:
            return True
        return False

    def hide(self, paths: list[str]) -> None:
        for group in by_form(paths):
            name = split(group[0])[1]
            # macOS keeps a file's attributes in ._NAME.
            may_be_data = has_data_suffix(name[1:]) and not name.startswith("._")
            self.left_out.append(LeftOut(group, "hidden", may_be_data))

    def add(self, listing: Listing) -> list[str]:
        """Takes the files, and returns the folders."""
        groups = []
        for paths in by_form(listing):
            if side_files := self._side_files(paths, listing):
                self.left_out.append(side_files)
            else:
                groups.append(paths)
        undescribed = [path for paths in groups for path in paths if not listing[path]]
        described = iter(describe_all(undescribed, self.filesystem))
        folders = []
        for paths in groups:
            files = []
            for path in paths:
                if (info := listing[path] or next(described)) is None:
                    problem = f"{shown(path)} was listed but is gone"
                    raise error_of(FileNotFoundError, problem, remedy="Try again", path=shown(path))
                if info.is_folder:
                    folders.append(path)
                else:
                    files.append(info)
            if files:
                self._family(_name(files)).extend(files)
        return sorted(folders)

    def data(self, *, is_needed: bool = True) -> list[FileInfo]:
        """Ends the sorting.

        If data `is_needed` and there is none, the files that it could have been are given, so that
        reading them says what they are.
        """
        families = [each for by_name in self._unsure.values() for each in self._merged(by_name)]
        is_alone = is_needed and not self._data
        if not families or (is_alone and len(families) == 1 and _name(families[0])[0] != "_"):
            return self._data + [info for family in families for info in family]
        threads = self.filesystem.source(families[0][0].path).parallel_lookups
        judged = list(zip(families, map_parallel(self._judge, families, threads), strict=True))
        if is_alone and all(verdict for _, verdict in judged):
            judged = [
                (each, verdict if _name(each)[0] == "_" else None) for each, verdict in judged
            ]
        kept = [family for family, verdict in judged if not verdict]
        looks = set(map(_look, kept))
        for family, verdict in judged:
            # A failed download is a few words of text, under a name like those of the shards.
            if verdict and verdict.is_guess and _look(family) in looks:
                verdict = verdict._replace(may_be_data=not _is_familiar(family))
            self.left_out += filter(None, [verdict])
        return self._data + [info for family in kept for info in family]

    def _side_files(self, paths: list[str], listing: Listing) -> LeftOut | None:
        """For paths of one form, if their names say that they are no data."""
        path, info, name = paths[0], listing[paths[0]], split(paths[0])[1]
        if file_names.MARKER.fullmatch(name):
            return LeftOut(paths, "a job's marker")
        stem, _, suffix = (name := name.lower()).rpartition(".")
        if name.endswith(file_names.INDEX_SUFFIXES):
            return LeftOut(paths, "an index", is_guess=True)
        # TF-Agents writes NAME.spec beside NAME, as a TFRecord file.
        if suffix == "spec" and (has_data_suffix(stem) or path.rpartition(".")[0] in listing):
            return LeftOut(paths, "the spec of a data file")
        if not file_names.METADATA.fullmatch(name):
            return None
        source = self.filesystem.source(path)
        if info.is_folder if info else not source.lists_folders and source.is_folder(path):
            return None
        if re.search("[0-9]", stem):
            if suffix not in self._is_misused:
                self._is_misused[suffix] = holds_records(path, self.filesystem)
            if self._is_misused[suffix]:
                return None
        return LeftOut(paths, "metadata, by its name", is_guess=True)

    def _family(self, name: str) -> _Family:
        is_special = file_names.STATISTICS.search(name) or file_names.EVENTS.fullmatch(name)
        if has_data_suffix(name) and not is_special:
            return self._data
        suffix, unnumbered = suffix_of(name), re.sub("[0-9]+", "0", name)
        is_apart = is_special or not (suffix or _is_presumed_data(name))
        by_name = self._unsure.setdefault(f"/{unnumbered}" if is_apart else suffix, {})
        return by_name.setdefault(unnumbered, [])

    def _merged(self, families: dict[str, _Family]) -> list[_Family]:
        """Many names with one suffix, such as hashes, are one family."""
        if len(families) <= self.filesystem.tuning.sniffed_names:
            return list(families.values())
        return [[info for family in families.values() for info in family]]

    def _judge(self, family: _Family) -> LeftOut | None:
        paths, name = [info.path for info in family], _name(family)
        if file_names.EVENTS.fullmatch(name):
            return LeftOut(paths, "TensorBoard's events")
        if file_names.UNFINISHED.fullmatch(name):
            return LeftOut(paths, "an unfinished or old copy, by its name", may_be_data=True)
        if not (filled := [info for info in family if info.size]):
            # An empty file is a shard without records, and saved states count it.
            return LeftOut(paths, "empty") if name[0] == "_" else None
        sample = dict.fromkeys([filled[0], filled[len(filled) // 2], filled[-1]])
        for info in sample:
            kind = _content(info, self.filesystem)
            if kind == STATISTICS and file_names.STATISTICS.search(name):
                return LeftOut(paths, kind)
            is_shard = has_data_suffix(name) or (_is_presumed_data(name) and kind != TEXT)
            if is_shard or kind in (RECORDS, STATISTICS):
                return None
        is_harmless = _is_familiar(family) or (kind == TEXT and len(sample) == len(filled))
        return LeftOut(paths, kind, may_be_data=not is_harmless, is_guess=True)


def holds_records(path: str, filesystem: FileSystem) -> bool:
    """False also for a side file that cannot be read, such as a broken link."""
    try:
        info = filesystem.info(path)
    except ConnectionError:
        raise
    except OSError:
        return False
    return info is not None and not info.is_folder and _content(info, filesystem) == RECORDS


def describe_all(paths: list[str], filesystem: FileSystem) -> list[FileInfo | None]:
    """For paths of one file system."""
    source = filesystem.source(paths[0] if paths else "/")
    if source.parallel_lookups == 1:
        return list(map(source.look_up, paths))
    return map_parallel(source.look_up, paths, source.parallel_lookups)


def _name(family: _Family) -> str:
    return split(family[0].path)[1].lower()


def _look(family: _Family) -> tuple[str, bool]:
    """Its suffix and, without one, whether it is numbered."""
    suffix = suffix_of(name := _name(family))
    return suffix, not suffix and re.search("[0-9]", name) is not None


def _is_familiar(family: _Family) -> bool:
    return file_names.FAMILIAR.fullmatch(_name(family)) is not None


def _is_presumed_data(name: str) -> bool:
    """Shards often have no suffix, so a damaged one must not pass for something else."""
    return not (suffix_of(name) or name[0] == "_" or file_names.FAMILIAR.fullmatch(name))


def _content(info: FileInfo, filesystem: FileSystem) -> str:
    with contextlib.closing(OpenFiles(filesystem)) as open_files:
        try:
            return kind_of_content(open_files.read(info, 0, HEAD_SIZE), info.path)
        except PermissionError:
            name = _name([info])
            if name[0] != "_" and not (_is_familiar([info]) or file_names.METADATA.fullmatch(name)):
                raise  # Nothing says that it is not data.
            return "not readable"
        except StaleIndexError:
            return "being written"
