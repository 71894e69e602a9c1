import pytest

from simstudy.engine.execute import pool
from simstudy.engine.simulate import replicates as simulate
from simstudy.engine.store import journal, parquet


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_this_process(monkeypatch):
    """Run studies without workers, which is quicker, and lets a test's patches reach them."""
    monkeypatch.setattr(pool, "_pickled", lambda design: None)


@pytest.fixture
def small_files(monkeypatch, in_this_process):
    """Make a short run go through many batches, row groups and files."""
    monkeypatch.setattr(simulate, "BATCH_BYTES", 2000)
    monkeypatch.setattr(parquet, "ROW_GROUP_ROWS", 50)
    monkeypatch.setattr(journal, "FILE_ROWS", 150)


@pytest.fixture
def eager_processes(monkeypatch):
    """Start all the workers however little there is to do."""
    monkeypatch.setattr(pool, "WORTH_WORKERS", -1)
