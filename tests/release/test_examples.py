"""Runs each example as a user would, in an empty folder."""

import re
import sys

import pytest
from PIL import Image

from tests.processes import LOOPBACK, ROOT, run

# Those that need Java run in tests/spark, on the cluster that its tests share.
EXAMPLES = sorted(p for p in (ROOT / "examples").glob("*.py") if not p.name.startswith("spark"))
OFFLINE = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": LOOPBACK}


def detection_learns(output):
    found, error = re.search(r"(\d+)% of the objects found, with sides ([\d.]+)", output).groups()
    return int(found) >= 60 and float(error) < 2


def numbers(output, start):
    line = next(line for line in output.splitlines() if line.startswith(start))
    return list(map(float, re.findall(r"\d+(?:\.\d+)?", line.removeprefix(start))))


def pretraining_learns(output):
    (share, first, _), (later_share, _, last) = (numbers(output, n) for n in ("First", "Second"))
    return (share, later_share) == (80, 50) and last < first / 4


def fine_tuning_learns(output):
    epoch, first, last = numbers(output, "Ended")
    return 0 < numbers(output, "Stopped")[0] < epoch == 4 and last < first / 4


def segmentation_learns(output):
    has_picture = Image.open("segmentation.png").size == (8 * 136, 3 * 136)
    has_ids = numbers(output, "The masks") == [0, 1, 2, 3, 255]
    return has_picture and has_ids and numbers(output, "Validation")[0] >= 90


def speech_is_recognised(output):
    return min(numbers(output, "Batches")) >= 90


def policy_learns(output):
    (first, _, steps), (_, last, total) = (numbers(output, f"On {n}") for n in (1, 2))
    return total == 3 * steps and last < first / 4


def tracks_are_predicted(output):
    first, last = numbers(output, "The error")
    return last < first / 10


def the_cache_saves_downloads(output):
    (records, first), (again, second) = (numbers(output, f"Epoch {n}") for n in (0, 1))
    return records == again == 2000 and first > second == 0


def lightning_resumes(output):
    is_exact = numbers(output, "Trained") == [320, 1680] and numbers(output, "Each") == [2, 2]
    return is_exact and numbers(output, "Accuracy")[0] >= 90


def recommender_learns(output):
    rows, rate, unpriced = numbers(output, "The log")
    least, most, sampled_rate = numbers(output, "Batches")
    expected, found, given = numbers(output, "On the test")
    return (
        (rows, round(unpriced / rows, 2), least, most) == (200_000, 0.1, 256, 256)
        and abs(sampled_rate - 100 * rate / (rate + 0.2 * (100 - rate))) < 1
        and abs(expected - found) < 1
        and given > 2.5 * found
    )


# What an example must print, besides ending well.
CHECKS = {
    "bucket": the_cache_saves_downloads,
    "detection": detection_learns,
    "driving_scenes": tracks_are_predicted,
    "fine_tuning": fine_tuning_learns,
    "lightning_classifier": lightning_resumes,
    "pretraining": pretraining_learns,
    "recommender": recommender_learns,
    "robot_episodes": policy_learns,
    "segmentation": segmentation_learns,
    "speech": speech_is_recognised,
}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_the_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = run([sys.executable, example], timeout=290, **OFFLINE).stdout
    assert CHECKS[example.stem](output), output
