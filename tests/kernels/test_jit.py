"""The cache of compiled code."""

import time

import numba
import numpy as np
import pytest
from filelock import FileLock

from simstudy.kernels import jit, lanes, linalg
from simstudy.kernels.fingerprint import fingerprint
from simstudy.kernels.lanes import view

SOURCE = """
import numpy as np
from simstudy.kernels import jit, linalg
HELP, SCALE, TABLE = "unused", 2.0, np.arange(3)

@jit.leaf
def scaled(x):
    "A docstring."
    return SCALE * x + TABLE[1]

def entry(values, shift=0):
    return scaled(linalg.dot(values, values, 2)) + shift + values.HELP  # an attribute, not the global
"""


def key_of(source):
    exec(source, names := {"__name__": "made_up"})
    return fingerprint(names["entry"])


@pytest.mark.parametrize(
    ("old", "new"), [("unused", "help"), ("A docstring", "Other words"), ("\n@jit", "\n# A comment\n\n@jit")]
)
def test_an_edit_that_no_kernel_sees_keeps_the_key(old, new):
    assert key_of(SOURCE.replace(old, new)) == key_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.0", "3.0"),
        ("arange(3)", "ones(3)"),
        ("x + T", "x - T"),
        ("jit.leaf", "jit.summing"),
        ("shift=0", "shift=1"),
        ("TABLE[1]", "TABLE[2]"),
    ],
)
def test_an_edit_to_what_a_kernel_uses_changes_the_key(old, new):
    assert key_of(SOURCE.replace(old, new)) != key_of(SOURCE)


def test_the_key_covers_helpers_reached_through_a_module(monkeypatch):
    before = key_of(SOURCE)
    monkeypatch.setattr(linalg, "dot", jit.leaf(first_times_length))
    assert key_of(SOURCE) != before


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
    compiled = jit._variant(two_dots, {}, "key", (numba.float64[::1],))
    assert compiled.entry_point(np.arange(4.0)) == 1 + 14
    library = compiled.library
    shared = [each.name for each in library.get_defined_functions() if each.linkage.name != "private"]
    assert all("two_dots" in name for name in shared if name.startswith("_Z"))
    [helper] = own_dot.overloads.values()
    assert not library.get_pointer_to_function(helper.fndesc.mangled_name)


own_dot = jit.summing(linalg.dot.py_func)


def two_dots(values):
    return own_dot(values, values, 2) + own_dot(values, values, 4)


def test_other_numba_code_never_calls_a_kernel_s_copy_of_a_helper(monkeypatch):
    """LLVM may drop arguments from that copy, so a call from elsewhere would crash or compute nonsense."""
    monkeypatch.setattr(jit, "_cache_folder", lambda: None)
    matrix = np.diag([4.0, 16, 64])
    first, second = lanes.pack(matrix[None])[0], lanes.pack(matrix[None])[0]
    jit.leaf_kernel(factorise_two_columns)(first)
    numba.njit(lambda pack: own_factorise(view(pack), 3, 3))(second)
    assert np.diag(first[..., 0]).tolist() == [1 / 2, 1 / 4, 64]
    assert np.diag(second[..., 0]).tolist() == [1 / 2, 1 / 4, 1 / 8]


own_factorise = jit.leaf(linalg.factorise.py_func)


def factorise_two_columns(pack):
    own_factorise(view(pack), 2, 2)


def test_a_process_waits_for_the_one_that_compiles_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_LONGEST_WAIT", 0.2)
    with FileLock(tmp_path / "entry.lock"):
        started = time.monotonic()
        with jit._turn_to_compile(tmp_path / "entry"):
            assert time.monotonic() - started >= 0.2


def test_numba_s_debugging_settings_neither_break_a_kernel_nor_slow_later_processes(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    find_folder = jit._cache_folder.__wrapped__
    usual = find_folder()
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    monkeypatch.setattr(numba.config, "DEBUGINFO_DEFAULT", 1)
    assert find_folder() != usual
    monkeypatch.setattr(jit, "_cache_folder", lambda: None)
    assert jit.leaf_kernel(first_lane)(lanes.pack(np.full((1, 1, 1), 3.0))[0]) == 3


def first_lane(pack):
    matrix = view(pack)
    return lanes.lane(matrix, 0, 0, 0)
