"""Suites built in Python, as in pytest or a notebook."""

import asyncio
import functools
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


@pytest.mark.slow
def test_a_captured_value_is_part_of_the_fingerprint(run):
    def longer_than(settings):
        def ok(input, output):
            return len(output) > settings["least"]

        return ok

    settings = {"least": 1}
    assert [run(evaluator=longer_than(settings)).calls["evaluators"].made for _ in range(2)] == [30, 0]
    settings["least"] = 100
    stricter = run(evaluator=longer_than(settings))
    assert (stricter.metrics[0].estimate, stricter.calls["system"].made) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("is_by_hand", [False, True])
def test_a_prompt_that_is_loaded_once_is_never_filed_under_a_newer_one(run, tmp_path, is_by_hand):
    def kernel():
        kept = []

        def by_hand():
            kept[:] = kept or [prompt.read_text()]
            return kept[0]

        load = by_hand if is_by_hand else functools.cache(lambda: prompt.read_text())
        return lambda x: x + load()

    prompt = tmp_path / "prompt.txt"
    prompt.write_text("")
    system = kernel()
    assert [run(system).calls["system"].made for _ in range(2)] == [30, 0]
    assert run(system, cases(31)).calls["system"].made == 1
    prompt.write_text("!")
    run(system, cases(31))
    assert run(kernel(), cases(31)).metrics[0].estimate == 0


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


@pytest.mark.slow
def test_an_object_is_fingerprinted_by_its_state_but_not_by_what_our_calls_did_to_it(run):
    class Model:
        def __init__(self):
            self.suffix, self.seen = "", []

        def __call__(self, x):
            self.seen.append(x)
            return x + self.suffix

    model = Model()
    run(model), run(model)
    assert len(model.seen) == 30
    model.suffix = "!"
    assert run(model).metrics[0].estimate == 0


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
suite = sevenlink.Suite(name="cell", dataset=[dict(input="a", expected="a")], system=system,
                        evaluators=[dict(type="exact_match", criterion="ok")])
print(sevenlink.run(suite, direct=True).calls["system"].made)
"""
    runs = [[sys.executable, "-c", cell.format(prefix=prefix)] for prefix in ("", "", "x")]
    assert [json.loads(subprocess.check_output(each, cwd=tmp_path)) for each in runs] == [1, 0, 1]
