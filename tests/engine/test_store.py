"""A file is whole or absent, no row is stored twice, and damage is repaired."""

import errno
import itertools
import os
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simstudy
from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.engine.design.study import Study
from simstudy.engine.execute import pool
from simstudy.engine.simulate import replicates as simulate
from simstudy.engine.simulate.outcomes import Outcome, TimedOut, tabulate
from simstudy.engine.spans import Batch, Span
from simstudy.engine.store import journal, parquet
from simstudy.engine.store import manifest as manifests
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.index import Index
from tests.engine.toys import BLOCKS, assert_same, run, stored, study

pytestmark = pytest.mark.usefixtures("in_this_process")
FIRST = Path("out/replicates/00000001.parquet")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished run of `BLOCKS` in several files, to copy and to compare with."""
    with pytest.MonkeyPatch.context() as small:
        small.setattr(pool, "_pickled", lambda design: None)
        small.setattr(simulate, "BATCH_BYTES", 2000)
        small.setattr(journal, "FILE_ROWS", 150)
        return run(BLOCKS, tmp_path_factory.mktemp("whole")).path


@pytest.fixture
def new_writer():
    """Makes writers on one folder, as separate commands would be."""
    design, _ = prepare(study(methods={"m": [0, 1]}, columns={"x": float}), (), {})
    folder, ((cell, arms),) = Folder.create(Path("out"), design, {"x": "float"}), design.cells.items()

    class Writer:
        def __init__(self, timeout=None):
            self.store, self.name = folder.store(timeout, repair=True), uuid.uuid4().hex
            self.journal = journal.Journal(folder.path, folder.manifest, timeout, self.name)

        def span(self, arm, start, stop):
            return Span(cell, (arms[arm],), start, stop)

        def put(self, arm, start, stop, results=None):
            """By default each row's result is its replicate's number."""
            results = results or [{"x": float(i)} for i in range(start, stop)]
            table = tabulate([*map(Outcome, results)], folder.results)
            self.store.commit(self.journal.append(Batch([self.span(arm, start, stop)], table)))

        def flush(self):
            self.store.adopt(lambda writer: writer == self.name)

    return Writer


def test_racing_writers_store_each_row_once(new_writer, small_files):
    def write(seed):
        rng, mine = np.random.default_rng(seed), new_writer()
        ends = np.unique([0, 600, *rng.integers(0, 600, 30)]).tolist()
        work = [(arm, a, b) for arm in (0, 1) for a, b in itertools.pairwise(ends)]
        for i in rng.permutation(len(work)):
            mine.put(*work[i])
        mine.flush()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    rows = stored("out")
    assert rows["replicate"].tolist() == rows["x"].tolist() == [*range(600)] * 2
    assert not Path("out/set_aside").exists()
    assert not list(Path("out/parts").iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_the_index_agrees_with_a_dict_of_rows(seed):
    rng, index, failed, refused = np.random.default_rng(seed), Index(), {}, []
    groups = [(cell, arm) for cell in "abc" for arm in "xy"]
    for number in range(60):
        starts = [
            (groups[i], int(rng.integers(12))) for i in rng.choice(6, rng.integers(1, 3), replace=False)
        ]
        spans = [(*group, start, start + int(rng.integers(1, 4))) for group, start in starts]
        rows, fails = (
            [((c, a), r) for c, a, start, stop in spans for r in range(start, stop)],
            number % 3 == 0,
        )
        footer = Footer.from_json(Footer.of([(*s, fails * (s[3] - s[2])) for s in spans]).to_json())
        wanted = index.keys_in(footer)
        gaps = [(spans[i][:2], r) for i, *ends in zip(*index.gaps(wanted), strict=True) for r in range(*ends)]
        assert gaps == [row for row in rows if row not in failed]
        assert index.repeats(footer) == (gaps != rows)
        successes = [any(failed.get((s[:2], r)) is False for r in range(*s[2:])) for s in spans]
        assert index.any_succeeded(wanted).tolist() == successes
        if gaps == rows:
            index.add(Path(str(number)), footer)
            failed |= dict.fromkeys(rows, fails)
        else:
            refused.append((footer, rows))

    def listed(index):
        return [
            ((g, r), n > 0) for g, spans in index.stored().items() for *ends, n in spans for r in range(*ends)
        ]

    assert dict(listed(index)) == failed
    more = listed(index.plus((None, footer) for footer, _ in refused))
    assert sorted(row for row, _ in more) == sorted({*failed, *(row for _, rows in refused for row in rows)})
    table = pa.table(list(zip(*groups, ("new", "x"), strict=True)), names=["cell_id", "arm_id"])
    for group, unbroken, failures in zip([*groups, ("new", "x")], *index.counts(table), strict=True):
        assert unbroken == next(r for r in range(99) if (group, r) not in failed)
        assert failures == sum(failed.get((group, r), 0) for r in range(99))
    assert not index.has_repeats()
    index.add(Path("again"), refused[0][0])
    assert index.has_repeats()


def test_a_listing_that_lags_causes_no_duplicate(new_writer, monkeypatch):
    first, second = new_writer(), new_writer()
    with monkeypatch.context() as stale:
        stale.setattr("simstudy.atomic.visible", lambda *arguments: [])
        for each, stop in ((first, 10), (second, 15)):
            each.put(0, 0, stop)
            each.flush()
    assert stored("out")["replicate"].tolist() == [*range(15)]


def test_a_file_that_replaces_damaged_rows_is_not_taken_for_a_copy(new_writer):
    old = new_writer()
    old.put(0, 0, 10)
    old.flush()
    FIRST.write_bytes(b"lost")
    for each, arm in ((new_writer(), 0), (old, 1)):
        each.put(arm, 0, 10)
        each.flush()
    assert len(stored("out")) == 20


def test_the_index_does_not_grow_with_the_number_of_tasks(new_writer):
    mine = new_writer()
    for start in np.random.default_rng(0).permutation(200).tolist():
        mine.put(0, start, start + 1)
        mine.put(1, start, start + 1)
    mine.flush()
    assert [*mine.store.index.stored().values()] == [[(0, 200, 0)]] * 2
    rows = stored("out")
    assert rows["x"].tolist() == rows["replicate"].tolist()


def test_a_journal_that_is_cut_anywhere_keeps_its_whole_batches(new_writer):
    killed, ends = new_writer(), []
    for start in (0, 5, 10):
        killed.put(0, start, start + 5)
        ends.append(killed.journal.path.stat().st_size)
    content, (group,) = killed.journal.path.read_bytes(), killed.store.saved().stored()
    for size in [*range(0, len(content), 37), *ends]:
        killed.journal.path.write_bytes(content[:size])
        assert len(killed.store.saved().stored().get(group, [])) == sum(end <= size for end in ends)


def test_a_worker_goes_on_with_the_torn_journal_of_the_one_that_it_replaces(new_writer):
    killed = new_writer()
    killed.put(0, 0, 5)
    killed.put(0, 5, 9)
    os.truncate(killed.journal.path, killed.journal.path.stat().st_size - 9)
    killed.journal = replace(killed.journal)
    killed.put(0, 3, 12)  # its task is done again, and so some rows are too
    new_writer().store.adopt()
    assert stored("out")["x"].tolist() == [*range(12)]
    assert not killed.store.uncommitted()


def test_a_damaged_batch_of_a_journal_is_left_out(new_writer):
    mine = new_writer()
    mine.put(0, 0, 5)
    mine.put(0, 5, 9)
    content = mine.journal.path.read_bytes()
    mine.journal.path.write_bytes(content.replace(np.float64(3).tobytes(), np.float64(33).tobytes()))
    mine.flush()
    assert stored("out")["x"].tolist() == [5, 6, 7, 8]


def test_an_old_journal_that_fills_a_row_group_becomes_a_file(new_writer, monkeypatch):
    monkeypatch.setattr(journal, "FILE_SECONDS", -1)
    monkeypatch.setattr(journal, "ROW_GROUP_ROWS", 5)
    mine = new_writer()
    for start in range(0, 15, 3):
        mine.put(0, start, start + 3)
    assert stored("out")["x"].tolist() == [*range(12)]


def test_reading_checks_the_files_that_it_reads_and_no_others(whole, monkeypatch):
    shutil.copytree(whole, "out")
    checked, check = [], parquet._require_checksum
    monkeypatch.setattr(parquet, "_require_checksum", lambda content: checked.append(check(content)))
    for _ in range(2):
        simstudy.Run("out").rows(where={"N": 5, "trim": 0}, first=1)
    assert len(checked) == 1 < len(list(FIRST.parent.iterdir()))


def test_a_run_that_has_lost_rows_is_not_finished(whole, caplog):
    shutil.copytree(whole, "out")
    FIRST.unlink()
    assert not simstudy.Run("out").finished and not simstudy.status("out").finished
    assert len(simstudy.load("out")) < 400 and "has lost some rows" in caplog.text


def test_any_changed_byte_is_noticed():
    owner = manifests.owner(run(BLOCKS, "out", replicates=3).folder.manifest)
    content = FIRST.read_bytes()
    assert parquet.checked(content, owner).lengths.sum() == 12
    for place in range(0, len(content), 5):
        damaged = bytearray(content)
        damaged[place] ^= 1
        with pytest.raises(parquet.Unusable):
            parquet.checked(damaged, owner)


def flip(path):
    content = bytearray(path.read_bytes())
    content[200] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "harm", "reason"),
    [
        ("00000001.parquet", lambda path: os.truncate(path, 500), "is truncated"),
        ("00000001.parquet", lambda path: os.truncate(path, 0), "is truncated"),
        ("00000001.parquet", flip, "is damaged"),
        ("00000001.parquet", lambda path: pd.DataFrame({"a": [1]}).to_parquet(path), "is not from this run"),
        ("00000099.parquet", lambda path: shutil.copy(FIRST, path), "repeats rows"),
        ("notes.txt", lambda path: path.write_text("mine"), "is not one that simstudy wrote"),
    ],
)
def test_an_unusable_file_is_kept_aside_and_its_work_redone(name, harm, reason, whole, caplog, cli):
    shutil.copytree(whole, "out")
    lost = len(pd.read_parquet(FIRST)) * (name == FIRST.name)
    harm(path := FIRST.with_name(name))
    content = path.read_bytes()
    with pytest.raises(InputError, match=reason):
        simstudy.load("out")
    assert reason in cli("status", "out").out
    assert run(BLOCKS, "out").computed == lost
    assert f"{name} {reason}" in caplog.text
    assert [kept.read_bytes() for kept in Path("out/set_aside").iterdir()] == [content]
    assert_same(whole, "out")


def test_a_damaged_checkpoint_is_kept_aside_and_other_files_are_left_alone(whole):
    run(BLOCKS, "out", replicates=5)
    Path("out/parts/all-0123456789ab.part").write_bytes(FIRST.read_bytes()[:-9])
    mine = [Path("out", name) for name in ("notes.txt", "parts/mine.part", "replicates/.DS_Store")]
    for path in mine:
        path.write_text("mine")
    assert_same(run(BLOCKS, "out"), whole)
    assert len(list(Path("out/set_aside").iterdir())) == 1
    assert all(path.read_text() == "mine" for path in mine)


def test_a_deleted_file_is_redone(whole):
    shutil.copytree(whole, "out")
    FIRST.unlink()
    assert run(BLOCKS, "out").computed > 0
    assert_same(whole, "out")


def refusing(number, after=0):
    """A stand-in for `os.fsync` that works so many times, and then fails."""
    calls = iter(range(after))

    def fsync(descriptor):
        if next(calls, None) is None:
            raise OSError(number, os.strerror(number))

    return fsync


@pytest.mark.parametrize("after", range(8))
def test_a_disk_that_fills_at_any_point_loses_nothing_stored(after, whole, small_files, monkeypatch):
    with monkeypatch.context() as full, pytest.raises(InputError, match=r"no room left.*same command"):
        full.setattr(os, "fsync", refusing(errno.ENOSPC, after))
        run(BLOCKS, "out")
    assert not list(Path("out").rglob("*.tmp"))
    assert_same(run(BLOCKS, "out"), whole)


@pytest.mark.parametrize(
    ("number", "message"),
    [(errno.EDQUOT, "no room left"), (errno.EROFS, "cannot write to"), (errno.EACCES, "cannot write to")],
)
def test_the_command_explains_a_folder_that_it_cannot_write(number, message, cli, monkeypatch):
    monkeypatch.setattr(os, "fsync", refusing(number))
    printed = cli("run", BLOCKS)
    assert printed.status == 2
    assert message in printed.err


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_text('{"format_ver')])
def test_a_lost_manifest_is_written_again(harm, whole):
    shutil.copytree(whole, "out")
    harm(Path("out/manifest.json"))
    with pytest.raises(InputError, match="is not a run"):
        run(BLOCKS, "out", seed=99)
    assert run(BLOCKS, "out").computed == 0


def test_a_link_to_nothing_is_set_aside(whole):
    run(BLOCKS, "out", replicates=50)
    Path("out/replicates/00000002.parquet").symlink_to("nowhere")
    assert_same(run(BLOCKS, "out"), whole)


def test_resuming_with_other_libraries_says_so(whole, caplog):
    manifest = shutil.copytree(whole, Path("out")) / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"numpy": "', '"numpy": "0.'))
    run(BLOCKS, "out")
    assert "was begun with numpy 0." in caplog.text


def test_rows_scattered_over_many_files_are_decoded_once(new_writer, monkeypatch):
    mine, rng, decoded = new_writer(), np.random.default_rng(0), []
    for start in rng.permutation(40).tolist():
        for arm in rng.permutation(2).tolist():
            mine.put(arm, 5 * start, 5 * start + 5)
        mine.flush()
    decode = pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *a, **k: decoded.append(1) or decode(*a, **k)
    )
    spans = [mine.span(arm, *sorted(rng.integers(210, size=2).tolist())) for arm in rng.integers(2, size=30)]
    found = mine.store.read(mine.store.index.keys_of(spans), ["x"])["x"].to_pylist()
    assert found == [i for span in spans for i in range(span.start, min(span.stop, 200))]
    assert len(decoded) <= 40


def test_buffers_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(journal, "FILE_BYTES", 100_000)
    monkeypatch.setattr(simulate, "BATCH_BYTES", 30_000)
    run(study(analyse=lambda x: {"log": f"{x:5.2f}" * 2000}), "out", replicates=60)
    assert max(pq.read_metadata(path).num_rows for path in FIRST.parent.iterdir()) < 15


def test_timed_out_rows_are_failures_until_a_higher_timeout_redoes_them(new_writer):
    def write(timeout, start, results):
        mine = new_writer(timeout)
        mine.put(0, start, start + len(results), results)
        mine.flush()

    def seen(timeout):
        mine = new_writer(timeout)
        rows, (spans,) = mine.store.read(mine.span(0, 0, 4)).to_pylist(), mine.store.index.stored().values()
        assert sum(failed for _, _, failed in spans) == sum(bool(row["error"]) for row in rows)
        return [row["error"][-3:] if row["error"] else row["x"] for row in rows]

    write(1, 0, [{"x": 0}, TimedOut(1), TimedOut(1), {"x": 3}])
    assert (seen(0.5), seen(1), seen(2), seen(None)) == ([0, "1 s", "1 s", 3],) * 2 + ([0, 3],) * 2
    write(2, 1, [{"x": 1}, TimedOut(2)])
    assert seen(1) == seen(2) == [0, 1, "2 s", 3]
    assert stored("out")["x"].tolist() == [0, 1, 3]


def test_links_stay_within_a_folder_and_are_proved_before_any_work(monkeypatch):
    link, calls = os.link, []

    def within(source, name):
        assert source.parent == name.parent
        link(source, name)

    monkeypatch.setattr(os, "link", within)
    toy = study(lambda rng: rng.random(), lambda x: calls.append(1) or {"x": x}, columns={"x": float})
    toy = Study.of(toy, name="toy", version="1")
    run(toy, "out", replicates=3)
    FIRST.write_bytes(b"damaged")
    run(toy, "out", replicates=3)
    monkeypatch.setattr(os, "link", lambda *names: refusing(errno.EPERM)(0))
    with pytest.raises(InputError, match="no hard links"):
        calls.clear()
        run(toy, "out", replicates=500)
    assert len(calls) < 100


def test_a_refused_replace_is_retried_and_a_file_browser_does_no_harm(monkeypatch):
    replace, refused = os.replace, set()

    def busy_at_first(source, name):
        if source not in refused:
            refused.add(source)
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, name)

    monkeypatch.setattr(os, "replace", busy_at_first)
    Path("out").mkdir()
    for folder in ("out", "out/replicates"):
        for name in ("desktop.ini", ".DS_Store"):
            Path(folder, name).write_text("view")
        assert len(run(BLOCKS, "out", replicates=5).rows())
    assert refused and not Path("out/set_aside").exists()


def test_whole_numbers_of_any_size_come_through_a_journal(small_files):
    def generate(rng, size):
        return rng.integers(-3, 3, size) * 10 ** int(rng.integers(18))

    toy = study(
        generate, lambda x: {"n": x, "same": x.astype(str)}, columns={"n": int, "same": str}, block_size=5
    )
    rows = run(toy, "out", replicates=300).rows()
    assert rows["n"].tolist() == list(map(int, rows["same"]))
