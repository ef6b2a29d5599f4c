"""A large run's twin is cached. Here every run counts as large."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support.histories import one_worker  # noqa: F401
from support.verifying import OK

from sevenlink.evidence import redacted_copy

pytestmark = pytest.mark.usefixtures("one_worker")

CASES = [
    {"id": f"c{i}", "input": f"text {i}", "expected": f"text {i}", "metadata": {"team": "kestrel" if i < 3 else "owl"}}
    for i in range(30)
]


@pytest.fixture
def large(project, monkeypatch):
    monkeypatch.setattr(redacted_copy, "CACHED_FROM", len(CASES))
    return project.suite(CASES, evaluators=[OK], gate={})


def tables(run):
    return {file.name: file.read_bytes() for file in Path(run.bundle, "data").glob("twin.*.parquet")}


def cached(project):
    return sorted(Path(project.store).glob("cache/nodes/twin-*/*"))


def test_an_unchanged_rerun_takes_the_same_tables_and_verifies(large):
    first, kept = large.run(), cached(large)
    assert tables(large.run()) == tables(first) != {}
    assert (cached(large), large.cli("audit").code) == (kept, 0)


def test_a_smaller_run_caches_none(large):
    assert tables(large.suite(CASES[1:]).run())
    assert cached(large) == []


@pytest.mark.parametrize(
    "change",
    [{"slices": ["metadata.team"]}, {"rows": [CASES[0] | {"expected": "other"}, *CASES[1:]]}],
    ids=lambda change: next(iter(change)),
)
def test_a_change_gets_tables_of_its_own(large, change):
    first = large.run()
    second = large.suite(**change).run()
    assert tables(second)["twin.cases.parquet"] != tables(first)["twin.cases.parquet"]
    assert large.cli("audit").code == 0


def test_a_damaged_table_is_made_again(large):
    large.run()
    next(file for file in cached(large) if "measure" in file.name).write_bytes(b"PAR1")
    assert large.cli("verify", large.run().run_id).code == 0


def test_erase_reaches_a_slice_value_in_the_cache(large):
    large.suite(CASES, slices=["metadata.team"]).run()
    large.run()
    assert "kestrel" in large.stored_text()
    assert large.cli("erase", "--text", "kestrel", "--yes", "--by", "me", "--reason", "asked").code == 0
    assert ("kestrel" in large.stored_text(), cached(large)) == (False, [])


def test_tables_that_are_written_in_parts_are_those_that_are_made_whole(large, monkeypatch):
    large.suite(evaluators=[OK, OK | {"criterion": "again"}], slices=["metadata.team"])
    with monkeypatch.context() as patched:
        patched.setattr(redacted_copy, "_PART_ROWS", 7)
        run = large.run()
    measure = pq.ParquetFile(Path(run.bundle, "data", "twin.measure.parquet"))
    serials = [each.rpartition("-")[2] for each in measure.read()["case_id"].to_pylist()]
    assert (measure.num_row_groups, serials) == (9, [str(number) for number in range(1, 31)] * 2)
    assert large.cli("verify", run.run_id).code == 0
