import json
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest

from simstudy.cli import main

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"


@pytest.fixture(autouse=True, scope="session")
def unsynced():
    """Waiting for the disk guards only against a power cut, which no test makes."""
    with patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture
def reference():
    """The folder of public data and expected values, whose licences keep them out of the repository."""
    if not REFERENCE.is_dir():
        pytest.skip("the reference data are absent")
    return REFERENCE


@dataclass
class Printed:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, caplog, tmp_path, monkeypatch):
    """Call `simstudy` in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        caplog.clear()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return Printed(stop.value.code, out, err + caplog.text)

    return call
