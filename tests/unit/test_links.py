"""Each link, called alone with its settings and records."""

import json

import pytest

from sevenlink import tasks
from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.engine.accounting import CallLimits
from sevenlink.engine.caller import Caller, NoCalls, shuffled
from sevenlink.engine.job import Given, Job
from sevenlink.engine.state import RunState
from sevenlink.evaluators.text import ExactMatch
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.policy import Policy, Rule
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion, Spec
from sevenlink.store.objects import Store
from sevenlink.systems.base import Kind
from sevenlink.tasks.bundle import BundleSettings
from sevenlink.tasks.decide import DecideSettings
from sevenlink.tasks.diagnose import DiagnoseSettings
from sevenlink.tasks.infer import InferSettings
from sevenlink.tasks.measure import MeasureSettings
from sevenlink.tasks.observe import ObserveSettings
from sevenlink.usercode.project import Project
from sevenlink.vocabulary import Status

CRITERIA = (Criterion(name="ok", type="exact_match"),)
POLICY = DecideSettings(CRITERIA, Policy(rules=(Rule(id="floor", metric="ok", min=0.9),)))


def cases(size):
    return Record.of("cases", [{"case_id": f"c{i}", "input": str(i), "expected": str(i)} for i in range(size)])


def scores(passes, fails):
    row = {"replicate": 0, "criterion": "ok", "status": "observed"}
    outcomes = [{"score": 1.0, "passed": True}] * passes + [{"score": 0.0, "passed": False, "code": "MISMATCH"}] * fails
    return Record.of("measure", [row | {"case_id": f"c{i}"} | each for i, each in enumerate(outcomes)])


def echo(input_json, *_):
    if input_json == "2":
        raise CallError("broken", "no answer")
    return Answer(input_json)


@pytest.fixture
def caller(tmp_path):
    return Caller(Store(tmp_path), "abc", "demo", CallLimits(), RunState())


def test_observe_gives_an_output_or_an_error_per_case(caller):
    observed = tasks.observe(ObserveSettings(Kind(), {"system": Stage(echo, {})}), caller, cases=cases(3))
    assert list(observed.observe.rows("output", "error_kind")) == [("0", None), ("1", None), (None, "broken")]
    assert not observed.notes.is_whole


def test_observe_leaves_calls_undone_under_an_executor_that_makes_none(tmp_path):
    caller = Caller(Store(tmp_path), "abc", "demo", CallLimits(), RunState(is_dry=True), NoCalls())
    observed = tasks.observe(ObserveSettings(Kind(), {"system": Stage(echo, {})}), caller, cases=cases(3))
    assert (observed.notes.facts["errors"], list(tmp_path.iterdir())) == ({"not_run": 3}, [])


def test_measure_scores_outputs_and_leaves_errors_missing(caller, tmp_path):
    evaluator = ExactMatch(type="exact_match", criterion="ok")
    rows = [{"output": "0"}, {"output": "7"}, {"error_kind": "broken", "error": "no answer"}]
    outputs = Record.of("observe", [{"case_id": f"c{i}", "replicate": 0} | row for i, row in enumerate(rows)])
    settings = MeasureSettings((evaluator,), {"ok": evaluator.stage(Project(tmp_path))})
    measured = tasks.measure(settings, caller, cases=cases(3), observe=outputs).measure
    assert list(measured.rows("status", "passed")) == [("observed", True), ("observed", False), ("missing", None)]


def test_infer_gives_the_exact_interval():
    inferred = tasks.infer(InferSettings(CRITERIA), cases=cases(20), measure=scores(20, 0))
    (row,) = inferred.infer.dicts()
    assert (row["lower"], row["upper"], inferred.compare) == (pytest.approx(0.025 ** (1 / 20)), 1, None)


def test_diagnose_groups_failures_by_their_code():
    (row, *_) = tasks.diagnose(DiagnoseSettings(CRITERIA), cases=cases(5), measure=scores(3, 2)).diagnose.dicts()
    assert (row["factor"], row["case_ids"]) == ("MISMATCH", ["c3", "c4"])


@pytest.mark.parametrize(("lower", "upper", "state"), [(0.91, 1, "PASS"), (0.8, 0.95, "INSUFFICIENT_EVIDENCE")])
def test_decide_goes_by_the_interval(lower, upper, state):
    row = {"id": "ok", "estimate": 0.92, "lower": lower, "upper": upper, "eligible": 20, "missing": 0}
    inferred = Record.of("infer", [row])
    decided = tasks.decide(POLICY, cases=cases(20), measure=scores(19, 1), infer=inferred)
    assert list(decided.decide.rows("state")) == [(state,)]


def test_recommend_blocks_on_a_failed_rule():
    failed = {"rule": "floor", "metric": "ok", "state": "FAIL", "reason": "below_minimum", "message": "It is low."}
    given = {"diagnose": Record.of("diagnose", []), "decide": Record.of("decide", [failed])}
    (first, *_) = tasks.recommend(POLICY, cases=cases(20), measure=scores(2, 18), **given).recommend.dicts()
    assert (first["action"], first["exit_code"]) == ("BLOCK", 1)


def test_bundle_writes_what_there_is_of_a_stopped_run(tmp_path):
    job, state = Job(Store(tmp_path), "demo", Spec(criteria=CRITERIA), given=Given(cases=cases(3))), RunState()
    state.stop(Status.CANCELLED, "cancelled", "It was cancelled.")
    summary = tasks.bundle(BundleSettings(job, {}), state, **job.given.records()).summary
    assert (summary.action, summary.exit_code) == (None, 5)
    assert [json.loads(text) for (text,) in Bundle(summary.bundle).record("cases").rows("input")] == [0, 1, 2]


def test_every_job_is_called_once_and_the_first_calls_are_no_neighbours():
    jobs = list(range(0, 60_000, 3))
    order = shuffled(jobs, 1)
    assert sorted(order) == jobs
    assert order == shuffled(jobs, 1) != shuffled(jobs, 2)
    assert len({job // 6000 for job in order[:32]}) > 6
