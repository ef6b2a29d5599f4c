"""Statuses, exit codes, and what a misbehaving system can and cannot do to a run."""

import json

import pytest
from support.projects import cases, floor

RUN = ("run", "suite.yaml", "--direct")


def counts(metric):
    return metric.total, metric.eligible, metric.observed, metric.missing


@pytest.mark.parametrize(
    ("rows", "gate", "code", "state", "focus"),
    [
        (cases(30), floor(), 0, "PASS", None),
        (cases(10, 20), floor(), 1, "FAIL", "change"),
        (cases(27, 3), floor(), 3, "INSUFFICIENT_EVIDENCE", "cases"),
        (cases(86, errors=14), floor(), 3, "INSUFFICIENT_EVIDENCE", "change"),
        (cases(30), {"rules": [{"id": "legal", "requires_manual_review": True}]}, 4, "MANUAL_REVIEW", "person"),
    ],
)
def test_the_command_exits_on_the_gate(project, rows, gate, code, state, focus):
    result = project.suite(rows, gate=gate).cli(*RUN, "--json")
    assert (result.code, result.data["exit_code"], result.data["status"]) == (code, code, "COMPLETE")
    assert result.data["decisions"][0]["state"] == state
    assert result.data["action"] == ("BLOCK" if code else "ALLOW")
    assert [step["focus"] for step in result.data["recommendation"]] == [focus] * bool(focus)
    assert project.cli("gate", "latest").code == code


def test_a_wrong_call_is_exit_2_and_nothing_runs(project):
    project.suite(gate={"rules": [{"id": "floor", "metric": "okk", "min": 0.8}]})
    result = project.cli(*RUN, "--json")
    assert (result.code, result.data["exit_code"], result.data["error"]["reason"]) == (2, 2, "invalid_suite")
    assert "Did you mean 'ok'?" in result.err
    assert not project.store.exists()
    assert project.cli("run", "--no-such-flag", "--json").data["exit_code"] == 2


def test_a_total_outage_is_exit_5_with_no_metric_and_no_decision(project):
    result = project.suite(cases(0, errors=500)).cli(*RUN, "--json")
    assert (result.code, result.data["status"], result.data["action"]) == (5, "RUN_ERROR", None)
    assert result.data["metrics"] == result.data["decisions"] == []
    assert result.data["calls"]["system"]["made"] == 32
    assert "the database is down" in result.data["message"]
    assert project.cli("gate", "latest").code == 5


def test_the_worst_blocking_state_sets_the_exit_code(project):
    rules = {
        1: {"id": "high", "metric": "ok", "min": 0.999},
        4: {"id": "legal", "requires_manual_review": True},
        3: {"id": "close", "metric": "ok", "min": 0.85},
    }
    for code in list(rules):
        assert project.suite(cases(27, 3), gate={"rules": list(rules.values())[::-1]}).run().exit_code == code
        del rules[code]


def test_a_policy_can_warn_and_a_suite_can_gate_nothing(project):
    warned = project.suite(cases(27, 3), gate=floor(warn_on=["INSUFFICIENT_EVIDENCE"])).run()
    assert (warned.action, warned.exit_code, warned.decisions[0].state) == ("WARN", 0, "INSUFFICIENT_EVIDENCE")
    assert project.suite(cases(5, 25)).run().exit_code == 1
    ungated = project.suite(gate={}).run()
    assert (ungated.exit_code, ungated.headline) == (0, "Nothing was gated: there are no rules.")


def test_errors_are_bounded_and_grouped_apart_from_failures(project):
    summary = project.suite(cases(40, 5, 5)).run()
    assert counts(summary.metrics[0]) == (50, 50, 45, 5)
    assert summary.metrics[0].estimate == pytest.approx(40 / 45)
    assert [(each.kind, each.factor, each.case_ids) for each in summary.factors] == [
        ("failure", "MISMATCH", ["c40", "c41", "c42", "c43", "c44"]),
        ("missing", "system_exception", ["c45", "c46", "c47", "c48", "c49"]),
    ]
    assert summary.assumptions
    assert project.cli("inspect", "latest", "--missing", "--json").data[0]["case_id"] == "c45"
    assert project.cli("inspect", "latest", "--case", "c40", "--json").data["measure"][0]["score"] == 0


@pytest.mark.parametrize("leave", ["sys.exit(0)", "sys.exit('text')", "raise KeyboardInterrupt"])
@pytest.mark.parametrize("prefix", ["", "async "])
def test_leaving_in_a_case_costs_that_case_only(project, prefix, leave):
    project.write("app.py", f"import sys\n{prefix}def answer(x):\n    if x == 'pass 3': {leave}\n    return x\n")
    assert counts(project.run().metrics[0]) == (30, 30, 29, 1)


def test_leaving_at_import_is_exit_2(project):
    project.write("app.py", "import sys\nsys.exit(0)\n")
    result = project.cli(*RUN)
    assert result.code == 2
    assert "sys.exit(0) was called (app.py, line 2)" in result.err


@pytest.mark.slow
def test_a_late_answer_is_dropped(project):
    project.write("app.py", "import time\ndef answer(x):\n  time.sleep(0.7 if x == 'pass 3' else 0.04)\n  return x\n")
    project.suite(system={"callable": "app:answer", "timeout_s": 0.5, "max_age": "1h"}, concurrency={"system": 1})
    assert project.run().metrics[0].missing == 1
    assert project.run().calls["system"].made == 1


def test_records_do_not_depend_on_who_answers_first(project, tmp_path):
    project.write("app.py", "import time\ndef answer(x):\n  time.sleep((20 - int(x.split()[1])) / 1000)\n  return x\n")
    project.suite(cases(20, 5))
    one, many = (project.suite(concurrency={"system": n}).run(store=tmp_path / str(n)) for n in (1, 16))
    for link in ("observe", "measure", "infer", "diagnose", "decide", "recommend"):
        stable = [name for name in one.table(link).column_names if name not in ("latency_ms", "made_at", "run_id")]
        assert one.table(link).select(stable) == many.table(link).select(stable)


@pytest.mark.slow
def test_concurrency_is_bounded_and_the_order_is_seeded(project, tmp_path):
    project.write(
        "app.py",
        """
        import itertools, threading, time
        turns, inside = itertools.count(), set()
        def answer(x):
            inside.add(x)
            time.sleep(0.005)
            seen = {"turn": next(turns), "together": len(inside)}
            inside.remove(x)
            return seen
        """,
    )

    def seen(name, store, **settings):
        outputs = project.suite(**settings).run(store=tmp_path / store).table("observe")["output"].to_pylist()
        return [json.loads(output)[name] for output in outputs]

    assert 1 < max(seen("together", "a", concurrency={"system": 3})) <= 3
    order = seen("turn", "b", concurrency={"system": 1})
    assert sorted(order) != order == seen("turn", "c") != seen("turn", "d", seed=1)


def test_only_a_retryable_transient_error_is_retried(project):
    project.write(
        "app.py",
        """
        from collections import Counter
        from sevenlink import TransientError
        tries = Counter()
        def answer(x):
            tries[x] += 1
            if x == "always" or (x == "twice" and tries[x] < 3):
                raise TransientError("busy", retryable=True)
            if x == "default":
                raise TransientError("busy")
            if x == "plain":
                raise ConnectionError
            return x
        """,
    )
    rows = [{"id": x, "input": x, "expected": x} for x in ("always", "twice", "default", "plain")]
    observed = project.suite(rows).run().table("observe")
    assert observed["attempts"].to_pylist() == [4, 3, 1, 1]
    assert observed["error_kind"].to_pylist() == ["transient", None, "exception", "exception"]


def test_the_system_is_told_its_version_config_and_seed(project):
    project.write("app.py", "def answer(x, config):\n    return config\n")
    project.suite(cases(2), replicates=2, system={"callable": "app:answer", "version": "7", "config": {"t": 0.5}})
    told = [json.loads(output) for output in project.run().table("observe")["output"].to_pylist()]
    assert {(each["version"], each["t"]) for each in told} == {("7", 0.5)}
    assert len({each["seed"] for each in told}) == 4
    assert [json.loads(output) for output in project.run(fresh=True).table("observe")["output"].to_pylist()] == told


@pytest.mark.parametrize("quota", ["cases_per_run", "calls_per_run", "calls_per_month"])
def test_a_quota_refuses_before_the_first_case(project, quota):
    result = project.suite(quota={quota: 29}).cli(*RUN, "--json")
    assert (result.code, result.data["error"]["reason"]) == (2, f"quota_{quota}")
    assert not project.store.exists()


def test_a_quota_counts_only_calls_that_would_be_made(project):
    project.suite(cases(30), quota={"calls_per_run": 30, "calls_per_month": 40}).run()
    assert project.suite(cases(40)).run().calls["system"].made == 10
    assert project.run().exit_code == 0
    assert project.suite(cases(41)).cli(*RUN, "--json").data["error"]["reason"] == "quota_calls_per_month"


def test_the_result_fits_a_screen_and_users_text_stays_text(project):
    rows = cases(60, 30, 10)
    rows[60]["id"] = "[bold]\x1b[2J"
    lines = project.suite(rows).cli(*RUN).out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert any("100/100/90/10" in line for line in lines)
    assert any("[" in line and "o" in line and "|" in line for line in lines)
    assert any("[bold]\\x1b[2J" in line for line in lines)


def test_runs_are_found_by_prefix_and_by_age(project):
    first, second = project.run(), project.run()
    assert [row["run_id"] for row in project.cli("runs", "--json").data] == [second.run_id, first.run_id]
    for reference in (first.run_id[:8], "latest~1"):
        assert project.cli("gate", reference, "--json").data["run_id"] == first.run_id
    assert project.cli("gate", "latest~2").code == 2
