"""The cache of compiled code."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from simstudy.kernels import jit, linalg, waiting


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


def test_a_kernel_calls_its_own_copy_of_each_helper_which_is_compiled_once_for_all_constants(monkeypatch):
    """Copies can round differently, so a shared one makes results depend on what the process loaded first."""
    monkeypatch.setattr(jit, "_cache_folder", lambda: None)
    compiled = jit._variant(two_dots, (np.arange(4.0),), {})
    assert compiled(np.arange(4.0)) == 1 + 14
    library = compiled.overloads[compiled.signatures[0]].library
    shared = [each.name for each in library.get_defined_functions() if each.linkage.name != "internal"]
    assert all("two_dots" in name for name in shared if name.startswith("_Z"))
    [helper] = own_dot.overloads.values()
    assert not library.get_pointer_to_function(helper.fndesc.mangled_name)


own_dot = jit.summing(linalg.dot.py_func)


def two_dots(values):
    return own_dot(values, values, 2) + own_dot(values, values, 4)


HOLD = """
import pathlib, sys
from simstudy.kernels.waiting import first_or_wait
with first_or_wait(pathlib.Path(sys.argv[1])):
    print(flush=True)
    input()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it locks no files there")
@pytest.mark.parametrize("finishes", [True, False])
def test_a_process_waits_until_the_one_that_compiles_finishes_or_dies(finishes, tmp_path, monkeypatch):
    marker, pauses = tmp_path / "kernel.lock", []
    with subprocess.Popen([sys.executable, "-c", HOLD, marker], stdin=-1, stdout=-1) as other:
        other.stdout.readline()

        def pause(seconds):
            pauses.append(seconds)
            other.communicate(b"\n") if finishes else other.kill()
            other.wait()

        monkeypatch.setattr(waiting, "time", SimpleNamespace(sleep=pause))
        with waiting.first_or_wait(marker):
            assert len(pauses) == 1 and bool(marker.stat().st_size) == finishes
    assert marker.read_bytes() == b"done"
