"""What users may have stored. The files in version-1 were written once, and must never change."""

from pathlib import Path

STORED = Path(__file__).parent / "version-1"
_MIX = {"plain-*": 0.7, "other@1": 0.3}
_PACKED_MIX = {"packed@3": 0.7, "other@1": 0.3}
_ENDLESS = {"stop": "never", "steps_per_epoch": 40}
# The files and the options of the stream that saved each state.
STATES = {
    "windows with offsets": (_MIX, {"shuffle": True, "shuffle_buffer": 16}),
    "global": ({"plain-*": 1}, {"shuffle": "global"}),
    "global, endless": (_MIX, {"shuffle": "global", **_ENDLESS}),
    "unshuffled, first": (_MIX, {"shuffle": False, "stop": "first"}),
    "windows with counts": (_PACKED_MIX, {"shuffle": True, "shuffle_buffer": 16}),
    "endless with counts": (_PACKED_MIX, {"shuffle": True, **_ENDLESS}),
    "without counts": (_PACKED_MIX, {"shuffle": True, "shuffle_buffer": 16, "count": False}),
    "endless without counts": (_PACKED_MIX, {"shuffle": True, "count": False, **_ENDLESS}),
}


def arguments(name):
    files, options = STATES[name]
    files = {str(STORED / pattern): weight for pattern, weight in files.items()}
    return files, {"batch_size": 4, "seed": 7, **options}
