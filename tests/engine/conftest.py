import pytest

from simstudy.engine.execute.executors import local
from simstudy.engine.simulate import replicates as simulate
from simstudy.engine.store import writer


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_files(monkeypatch):
    """Make a short run go through many tasks, row groups and files."""
    monkeypatch.setattr(simulate, "BATCH_BYTES", 2000)
    monkeypatch.setattr(writer, "ROW_GROUP_ROWS", 50)
    monkeypatch.setattr(writer, "FILE_ROWS", 150)


@pytest.fixture
def eager_processes(monkeypatch):
    """Start worker processes however little there is to do."""
    monkeypatch.setattr(local, "WORTH_PROCESSES", -1)
    monkeypatch.setattr(local, "TRIAL_SECONDS", -1)
