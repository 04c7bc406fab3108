import json
from typing import NamedTuple

from click.testing import CliRunner

from tfrecord_stream._cli import main


class Result(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run(*arguments):
    """A traceback fails the test."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def refusal(*arguments):
    result = run(*arguments)
    assert result.exit_code != 0
    return result.stderr
