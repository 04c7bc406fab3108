import configparser
import shlex
from pathlib import Path

from tfrecord_stream._core.extras import REQUIREMENTS, install_command

FOR_THE_SCRIPTS = {"demo", "docs", "test", "benchmark"}


def test_each_command_installs_what_its_extra_does():
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[2] / "setup.cfg")
    extras = config["options.extras_require"]
    assert set(extras) - FOR_THE_SCRIPTS == set(REQUIREMENTS)
    for extra in REQUIREMENTS:
        assert shlex.split(install_command(extra)) == ["pip", "install", *extras[extra].split()]
