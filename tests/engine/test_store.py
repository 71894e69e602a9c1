"""A file is whole or absent, no row is stored twice, and damage is repaired."""

import errno
import itertools
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import simstudy
from simstudy import InputError
from simstudy.api.preparing import prepare
from simstudy.engine.simulate import replicates as simulate
from simstudy.engine.simulate.outcomes import Outcome, TimedOut, tabulate
from simstudy.engine.simulate.trial import result_columns
from simstudy.engine.store import parquet, writer
from simstudy.engine.store.catalogue import Catalogue
from simstudy.engine.store.columns import result_schema
from simstudy.engine.store.folder import Folder
from simstudy.engine.store.footer import Footer
from simstudy.engine.store.schema import Batch, Labeller, Span, design_table, group_keys
from tests.engine.toys import BLOCKS, assert_same, run, stored, study, wait_until

FIRST = Path("out/replicates/00000001.parquet")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished run of `BLOCKS` in several files, to copy and to compare with."""
    with pytest.MonkeyPatch.context() as small:
        small.setattr(simulate, "BATCH_BYTES", 2000)
        small.setattr(writer, "FILE_ROWS", 150)
        return run(BLOCKS, tmp_path_factory.mktemp("whole")).path


@pytest.fixture
def new_writer():
    """Makes writers on one folder, as separate processes would. `add` gives each row its replicate number."""
    design, _ = prepare(study(methods={"m": [0, 1]}, columns={"x": float}), (), {})
    folder, labeller = Folder.create(Path("out"), design, result_columns), Labeller(design_table(design))

    class Numbering(writer.Writer):
        def put(self, arm, start, stop):
            columns = [np.arange(start, stop, dtype=float), *[pa.nulls(stop - start, pa.string())] * 2]
            span = Span(list(labeller.position)[arm], start, stop)
            self.add(Batch([span], pa.table(columns, schema=result_schema(folder.results))))

        def flush(self):
            super().flush()
            for part in self.take_parts():
                self.store.commit_part(part)

    return lambda: Numbering(folder.store(), labeller, "test")


def test_racing_writers_store_each_row_once(new_writer, small_files):
    def write(seed):
        rng, mine = np.random.default_rng(seed), new_writer()
        ends = np.unique([0, 600, *rng.integers(0, 600, 30)]).tolist()
        work = [(arm, a, b) for arm in (0, 1) for a, b in itertools.pairwise(ends)]
        for i in rng.permutation(len(work)):
            mine.put(*work[i])
        mine.flush()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    rows = stored("out")
    assert rows["replicate"].tolist() == rows["x"].tolist() == [*range(600)] * 2
    assert not Path("out/set_aside").exists()
    assert not list(Path("out/parts").iterdir())


@pytest.mark.parametrize("seed", range(3))
def test_the_catalogue_agrees_with_a_dict_of_rows(seed):
    rng, catalogue, failed = np.random.default_rng(seed), Catalogue({}), {}
    groups = [(cell, arm) for cell in "abc" for arm in "xy"]
    for number in range(150):
        chosen = [
            (groups[i], int(rng.integers(12))) for i in rng.choice(6, rng.integers(1, 3), replace=False)
        ]
        spans = [Span(group, start, start + int(rng.integers(1, 4))) for group, start in chosen]
        rows = [(span.group, r) for span in spans for r in range(span.start, span.stop)]
        fails = number % 3 == 0
        listed = [(*group, start, stop, fails * (stop - start)) for group, start, stop in spans]
        footer = Footer.from_json(Footer.of(listed, {}, {}, {}, None).to_json())
        assert catalogue.committed(spans).tolist() == [row in failed for row in rows]
        assert catalogue.repeats(footer) == any(row in failed for row in rows)
        if not catalogue.repeats(footer):
            catalogue.add(Path(str(number)), footer)
            failed |= dict.fromkeys(rows, fails)
    entries = [(group, entry) for group, its in catalogue.ledger.entries.items() for entry in its]
    assert {(group, r): e.failed > 0 for group, e in entries for r in range(e.start, e.stop)} == failed
    table = pa.table(list(zip(*groups, ("new", "x"), strict=True)), names=["cell_id", "arm_id"])
    for group, unbroken, failures in zip(group_keys(table), *catalogue.counts(table), strict=True):
        assert unbroken == next(r for r in range(99) if (group, r) not in failed)
        assert failures == sum(failed.get((group, r), 0) for r in range(99))
    assert not catalogue.has_repeats()
    catalogue.add(Path("again"), footer)
    assert catalogue.has_repeats()


def test_a_listing_that_lags_causes_no_duplicate(new_writer, monkeypatch):
    first, second = new_writer(), new_writer()
    with monkeypatch.context() as stale:
        stale.setattr(Path, "glob", lambda *arguments: [])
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
    assert len(parquet.read_footer(FIRST, mine.store.owner, verify=True).spans) == 2
    rows = stored("out")
    assert rows["x"].tolist() == rows["replicate"].tolist()


def test_a_checkpoint_outlives_its_writer(new_writer, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0.01)
    killed, store = new_writer(), new_writer().store
    killed.put(0, 0, 5)
    killed.put(0, 5, 9)
    wait_until(lambda: [entry[:2] for (entry,) in store.tally().entries.values()] == [(0, 9)])
    store.adopt()
    assert stored("out")["x"].tolist() == [*range(9)]
    assert not store.checkpoints()


def test_rows_that_fill_a_row_group_are_saved_once_as_a_file(new_writer, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0.01)
    monkeypatch.setattr(writer, "ROW_GROUP_ROWS", 5)
    mine = new_writer()
    for start in (0, 6):
        mine.put(0, start, start + 6)
        wait_until(lambda: [*map(mine.store.commit_part, mine.take_parts())])
    assert not mine.store.checkpoints()
    assert stored("out")["x"].tolist() == [*range(12)]


def test_a_checkpoint_that_cannot_be_written_stops_the_run(new_writer, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0.01)
    mine, starts = new_writer(), itertools.count(0, 2)
    monkeypatch.setattr(os, "fsync", refusing(errno.ENOSPC))
    with pytest.raises(OSError, match="No space"):
        wait_until(lambda: mine.put(0, start := next(starts), start + 1))


def test_any_changed_byte_is_noticed():
    store = run(BLOCKS, "out", replicates=3).folder.store()
    content = FIRST.read_bytes()
    for place in range(0, len(content), 5):
        damaged = bytearray(content)
        damaged[place] ^= 1
        with pytest.raises(parquet.Unusable):
            parquet.verified_footer(damaged, store.owner)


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


def test_workers_stage_files_without_reading_any(new_writer, monkeypatch):
    writers, parent, read = [new_writer() for _ in range(64)], new_writer().store, []
    monkeypatch.setattr(parquet, "read_footer", lambda *arguments, **options: read.append(arguments))
    for i, each in enumerate(writers):
        each.put(0, i, i + 1)
        writer.Writer.flush(each)
    assert len(parent.checkpoints()) == 64
    for each in writers:
        parent.commit_part(*each.take_parts())
    assert not read and not parent.checkpoints()
    assert stored("out")["x"].tolist() == [*range(64)]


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
    groups = list(mine.labeller.position)
    spans = [
        Span(groups[arm], *sorted(rng.integers(210, size=2).tolist())) for arm in rng.integers(2, size=30)
    ]
    found = mine.store.reader(["x"])(spans)["x"].to_pylist()
    assert found == [i for span in spans for i in range(span.start, min(span.stop, 200))]
    assert len(decoded) <= 40


def test_buffers_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(writer, "FILE_BYTES", 100_000)
    monkeypatch.setattr(simulate, "BATCH_BYTES", 30_000)
    run(study(analyse=lambda x: {"log": f"{x:5.2f}" * 2000}), "out", replicates=60)
    assert max(pq.read_metadata(path).num_rows for path in FIRST.parent.iterdir()) < 15


def test_timed_out_rows_are_failures_until_a_higher_timeout_redoes_them(new_writer):
    folder = Folder.open(Path("out"))
    labeller = new_writer().labeller
    group = next(iter(labeller.position))

    def write(timeout, start, results):
        mine = writer.Writer(folder.store(timeout), labeller, "test")
        mine.add(
            Batch(
                [Span(group, start, start + len(results))], tabulate([*map(Outcome, results)], folder.results)
            )
        )
        mine.flush()
        for part in mine.take_parts():
            mine.store.commit_part(part)

    def seen(timeout):
        store = folder.store(timeout)
        store.require_sound()
        rows = store.reader(["x", "error"])([Span(group, 0, 4)]).to_pylist()
        assert sum(e.failed for e in store.ledger.entries[group]) == sum(bool(row["error"]) for row in rows)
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
    toy = study(lambda rng: calls.append(1), lambda x: {"x": 1.0}, threads=True, columns={"x": float})
    run(toy, "out", replicates=3)
    FIRST.write_bytes(b"damaged")
    run(toy, "out", replicates=3)
    monkeypatch.setattr(os, "link", lambda *names: refusing(errno.EPERM)(0))
    with pytest.raises(InputError, match="no hard links"):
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
