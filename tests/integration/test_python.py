"""Suites built in Python, as in pytest or a notebook."""

import asyncio
import json
import subprocess
import sys

import pyarrow as pa
import pytest
from support.projects import cases, floor

import sevenlink


def ok(input, output, expected):
    return output == expected


@pytest.fixture
def run(tmp_path):
    def run(system=str, rows=None, evaluator=ok):
        suite = sevenlink.Suite(
            name="py", dataset=rows or cases(30), system=system, evaluators=[evaluator], gate=floor()
        )
        return sevenlink.run(suite, store=tmp_path / "store", direct=True)

    return run


@pytest.mark.slow
def test_assert_allowed_tells_a_blocked_gate_from_an_incomplete_run(run):
    run().assert_allowed()
    with pytest.raises(sevenlink.GateBlocked, match="Look at your change"):
        run(rows=cases(5, 25)).assert_allowed()
    with pytest.raises(sevenlink.RunIncomplete, match="ZeroDivisionError") as raised:
        run(lambda x: 1 / 0).assert_allowed()
    assert not isinstance(raised.value, AssertionError)


def test_each_record_is_an_arrow_table(run):
    summary = run()
    for link in ("cases", "observe", "measure", "infer", "diagnose", "decide", "recommend"):
        assert isinstance(summary.table(link), pa.Table)
    assert summary.table("infer")["lower"].to_pylist() == [summary.metrics[0].lower]


def test_it_works_inside_a_running_event_loop(run):
    async def system(x):
        await asyncio.sleep(0)
        return x

    async def cell():
        return run(system)

    assert asyncio.run(cell()).exit_code == 0


def test_a_function_object_is_called_again_unless_it_has_a_version(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    again = [run(), run()][1]
    assert (again.calls["system"].made, again.calls["evaluators"].made) == (30, 30)
    assert "function object" in again.called_again[0] and "`system.version`" in again.called_again[0]
    system, evaluator = {"callable": str, "version": "1"}, {"type": "python", "criterion": "ok", "callable": ok}
    again = [run(system, evaluator=evaluator | {"version": "1"}) for _ in range(2)][1]
    assert (again.calls["system"].made, again.calls["evaluators"].made, again.called_again) == (0, 0, [])


def test_a_function_objects_fingerprint_has_its_source_and_the_plain_values_that_it_names(run):
    def adding(suffix):
        return lambda x: x + suffix

    fingerprints = [run(each).system_fingerprint for each in (adding(""), adding(""), adding("!"), lambda x: x)]
    assert [fingerprints.index(each) for each in fingerprints] == [0, 0, 2, 3]


@pytest.mark.slow
def test_an_evaluator_gets_its_values_by_name_or_is_refused(run):
    def gated(function):
        return run(rows=[{"input": "a", "expected": "A"}], system=str.upper, evaluator=evaluator(function))

    def evaluator(function):
        return {"type": "python", "criterion": "ok", "callable": function}

    for function in (
        lambda output, expected: output == expected,
        lambda *, expected, output, input: output == expected != input,
        lambda question, answer, truth: answer == truth != question,
        lambda question, output: output == "A",
        lambda output: output == "A",
    ):
        assert gated(function).metrics[0].estimate == 1
    for function in (lambda answer, truth: True, lambda output, expected, question: True):
        with pytest.raises(sevenlink.ConfigError, match="wrong values"):
            gated(function)


def test_a_wrong_suite_is_refused_where_it_is_built():
    with pytest.raises(ValueError, match="replicats"):
        sevenlink.Suite(name="py", dataset=cases(3), system=str, evaluators=[ok], replicats=2)


@pytest.mark.slow
def test_functions_without_a_source_file_are_cached_across_processes(tmp_path):
    cell = """
import sevenlink
PREFIX = {prefix!r}
def system(x):
    return PREFIX + x
suite = sevenlink.Suite(name="cell", dataset=[dict(input="a", expected="a")], system=dict(callable=system, version="1"),
                        evaluators=[dict(type="exact_match", criterion="ok")])
print(sevenlink.run(suite, direct=True).calls["system"].made)
"""
    runs = [[sys.executable, "-c", cell.format(prefix=prefix)] for prefix in ("", "", "x")]
    assert [json.loads(subprocess.check_output(each, cwd=tmp_path)) for each in runs] == [1, 0, 1]
