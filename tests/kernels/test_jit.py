"""The cache of compiled code."""

import numpy as np

from simstudy.kernels import jit


def test_an_edit_to_any_source_file_changes_the_key(tmp_path):
    (tmp_path / "deep").mkdir()
    keys = set()
    for name, text in [("a.py", "x = 1"), ("deep/constants.py", "y = 1"), ("deep/constants.py", "y = 2")]:
        (tmp_path / name).write_text(text)
        keys.add(jit.cache_key(tmp_path))
    (tmp_path / "notes.txt").write_text("not source")
    assert len(keys) == 3 and jit.cache_key(tmp_path) in keys


def first_times_length(values, size):
    return values[0] * len(size)


def test_each_variant_has_a_cache_index_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_cache_folder", lambda: tmp_path)
    compiled = jit.kernel(first_times_length)
    assert [compiled(np.full(1, 1.5), (0,) * k) for k in (1, 2, 2)] == [1.5, 3.0, 3.0]
    assert len([*tmp_path.rglob("*.nbi")]) == 2


def test_the_cache_moves_to_a_private_temporary_folder_if_home_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    root = jit._cache_root()
    assert root.parent == tmp_path and root.stat().st_mode & 0o077 == 0
