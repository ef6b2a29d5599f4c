"""The reference values of each method, through the command line; and the rules that are decided on them."""

import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import cases, floor

import sevenlink

RECORDED = {"recorded": {"field": "score"}}


def scored(project, values, evaluator, groups=None, **more):
    """A suite whose scores are these values. None is missing."""
    project.write("checks.py", "def same(input, output, expected):\n    return output\n")
    rows = [{"input": i, "score": value, "group_id": groups and groups[i]} for i, value in enumerate(values)]
    evaluators = [{"type": "python", "criterion": "ok", "callable": "checks:same", **evaluator}]
    return project.suite(rows, **{"system": RECORDED, "evaluators": evaluators, "gate": {}, **more})


def interval(project, metric=0):
    found = project.cli("run", "suite.yaml", "--direct", "--json").data["metrics"][metric]
    return pytest.approx((found["lower"], found["upper"]), abs=1e-5)


def clusters(passes, sizes):
    return [i < k for k, n in zip(passes, sizes) for i in range(n)], [
        f"g{g}" for g, n in enumerate(sizes) for _ in range(n)
    ]


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ((27, 3, 0), (0.734712, 0.978883)),
        ((86, 0, 14), (0.776272, 1)),
        ((40, 5, 5), (0.662817, 0.966725)),
        ((5, 20, 5), (0.056422, 0.528120)),
    ],
)
def test_a_rate_has_its_reference_interval(project, outcomes, expected):
    assert interval(project.suite(cases(*outcomes))) == expected


RATINGS = [1] + [2] * 2 + [3] * 7 + [4] * 15 + [5] * 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("values", "bounds", "expected"),
    [
        ([0.2, 0.5, 0.7, 0.9, 1], [0, 1], (0.275397, 0.903022)),
        ([0.9] * 30, [0, 1], (0.795867, 0.911570)),
        (RATINGS, [1, 5], (3.846004, 4.475162)),
        ([*RATINGS, None, None], [1, 5], (3.693048, 4.497279)),
        ([i / 2000 for i in range(1, 2001)], [0, 1], (0.487349, 0.513151)),
    ],
)
def test_a_mean_has_its_reference_interval(project, values, bounds, expected):
    assert interval(scored(project, values, {"range": bounds})) == expected


@pytest.mark.parametrize(
    ("passes", "sizes", "weighting", "expected"),
    [
        ([10] * 20, [10] * 20, {}, (0.831567, 1)),
        ([7] * 3 + [10] * 17, [10] * 20, {}, (0.788246, 0.990379)),
        ([4, 9, 20, 2, 7, 12], [5, 10, 20, 2, 8, 12], {"weight": "case", "max_group_size": 20}, (0.316414, 0.991073)),
    ],
)
def test_clustered_cases_have_their_reference_interval(project, passes, sizes, weighting, expected):
    values, groups = clusters(passes, sizes)
    assert interval(scored(project, values, weighting, groups)) == expected


@pytest.mark.parametrize(("missing", "expected"), [(0, (184, 197)), (2, (182, 197)), (4, (180, None))])
def test_a_quantile_has_its_reference_interval(project, missing, expected):
    metrics = [{"id": "p95", "type": "quantile", "source": "ok", "quantile": 0.95}]
    assert interval(scored(project, [*range(1, 201 - missing), *[None] * missing], {}, metrics=metrics), 1) == expected


def test_replicates_of_taubench_give_the_known_figures(project, public_data):
    with open(public_data / "taubench" / "gpt-4o-airline-rewards.csv") as file:
        rewards = {}
        for row in csv.DictReader(file):
            rewards.setdefault(row["task_id"], []).append(float(row["reward"]))
    project.write("app.py", f"REWARDS = {rewards}\ndef answer(task):\n    return REWARDS[task].pop()\n")
    metrics = [{"id": "always", "type": "every_replicate", "source": "ok"}]
    project.suite([{"input": task, "expected": 1} for task in rewards], replicates=4, metrics=metrics)
    result = project.cli("run", "suite.yaml", "--direct", "--json").data
    mean, always = result["metrics"]
    assert [mean["estimate"], mean["lower"], mean["upper"]] == pytest.approx([0.42, 0.315231, 0.534474], abs=1e-5)
    assert (always["estimate"], always["total"]) == (pytest.approx(0.2), 50)
    unstable = next(each for each in result["factors"] if each["kind"] == "unstable")
    assert unstable["count"] == sum(0 < sum(trials) < 4 for trials in rewards.values())


def test_one_failed_replicate_settles_a_case_and_a_missing_one_does_not(project):
    answers = {0: [1, 1], 1: [0, None], 2: [1, 0], 3: [1, None]}
    project.write("app.py", f"ANSWERS = {answers}\ndef answer(i):\n    return ANSWERS[i].pop() + 0\n")
    metrics = [{"id": "always", "type": "every_replicate", "source": "ok"}]
    always = (
        project.suite([{"input": i, "expected": 1} for i in answers], replicates=2, metrics=metrics).run().metrics[1]
    )
    assert (always.estimate, always.observed, always.missing) == (pytest.approx(1 / 3), 3, 1)


@pytest.mark.parametrize("source", ["latency_ms", "tokens", "judge_cost"])
def test_usage_that_no_case_could_have_is_refused(project, source):
    metrics = [{"id": "median", "type": "quantile", "source": source, "quantile": 0.5}]
    with pytest.raises(sevenlink.ConfigError, match=f"{source} cannot be measured"):
        scored(project, [1], {}, metrics=metrics).run()


def test_latency_can_be_gated_and_an_unbounded_side_leaves_it_undecided(project):
    metrics = [{"id": "p95", "type": "quantile", "source": "latency_ms", "quantile": 0.95}]
    project.suite(metrics=metrics, gate={"rules": [{"id": "quick", "metric": "p95", "max": 60_000}]})
    few, enough = project.suite(cases(71)).run(), project.suite(cases(72)).run()
    assert (few.exit_code, few.metrics[1].upper, enough.exit_code) == (3, None, 0)
    assert "72 cases" in few.recommendation[0].text


@pytest.mark.parametrize(
    ("evaluator", "groups", "metric", "reason", "remedy"),
    [
        ({}, None, {}, "no_range", "range"),
        ({"range": [0, 1], "weight": "case"}, "aabb", {}, "no_cluster_cap", "max_group_size"),
        ({"range": [0, 1], "weight": "case", "max_group_size": 2}, "aaab", {}, "cluster_above_cap", "cap"),
    ],
)
def test_a_method_that_refuses_says_what_to_declare(project, evaluator, groups, metric, reason, remedy):
    gate = {"rules": [{"id": "floor", "metric": "m" if metric else "ok", "min": 0.1}]}
    metrics = [{"id": "m", "source": "ok", **metric}] * bool(metric)
    summary = scored(project, [0.5] * 4, evaluator, groups, metrics=metrics, gate=gate).run()
    assert (summary.exit_code, summary.decisions[0].reason) == (4, reason)
    assert remedy in summary.recommendation[0].text


@pytest.mark.parametrize(
    ("fails", "errors", "state"),
    [(1, 0, "PASS"), (0, 1, "PASS"), (1, 1, "INSUFFICIENT_EVIDENCE"), (2, 0, "FAIL"), (2, 5, "FAIL")],
)
def test_max_failures_counts_what_missing_cases_could_hide(project, fails, errors, state):
    gate = {"rules": [{"id": "never", "metric": "ok", "max_failures": 1}]}
    assert project.suite(cases(3, fails, errors), gate=gate).run().decisions[0].state == state


def test_a_rule_fans_out_and_its_failing_side_is_corrected(project):
    from scipy.stats import beta

    rows = [row | {"metadata": {"lang": "en" if i < 60 else "de"}} for i, row in enumerate(cases(70, 10))]
    gate = {"rules": [{"id": "each", "metric": "ok", "min": 0.8, "each": "metadata.lang"}]}
    summary = project.suite(rows, gate=gate).run()
    german, english = summary.decisions
    assert (german.slice, german.state, english.state) == ("metadata.lang=de", "FAIL", "PASS")
    assert (german.lower, german.upper) == pytest.approx((beta.ppf(0.025, 10, 11), beta.ppf(1 - 0.025 / 2, 11, 10)))
    assert [(each.slice, each.total) for each in summary.metrics][1:] == [(german.slice, 20), (english.slice, 60)]
    assert [(each.factor, each.count) for each in summary.factors if each.kind == "slice"] == [(german.slice, 10)]


def test_a_slice_with_only_errors_is_undecided_and_no_outage(project):
    rows = [row | {"metadata": {"lang": row["input"][0]}} for row in cases(30, errors=5)]
    gate = {"rules": [{"id": "each", "metric": "ok", "min": 0.8, "each": "metadata.lang"}]}
    summary = project.suite(rows, gate=gate).run()
    assert (summary.exit_code, summary.recommendation[0].focus) == (3, "change")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcomes", "minimum", "advice"),
    [
        ((27, 3), 0.8, "113 cases would pass"),
        ((38, 2), 0.9, "255 cases would pass"),
        ((49, 1), 0.95, "338 cases would pass"),
        ((24, 6), 0.8, "No practical suite size"),
        ((23, 7), 0.8, "no suite size would pass"),
        ((86, 0, 14), 0.8, "your code raised RuntimeError in app.py"),
    ],
)
def test_an_undecided_rule_says_what_would_settle_it(project, outcomes, minimum, advice):
    assert advice in project.suite(cases(*outcomes), gate=floor(minimum)).run().recommendation[0].text


@pytest.mark.parametrize(("size", "can_pass", "text"), [(71, False, "72 perfect ones"), (100, True, "at least 100 of")])
def test_plan_says_what_a_suite_can_decide(project, size, can_pass, text):
    (rule,) = project.suite(cases(size), gate=floor(0.95)).cli("plan", "suite.yaml", "--json").data["rules"]
    assert rule["can_pass"] == can_pass
    assert text in rule["text"]


def decide(store, values, rules):
    def same(input, output, expected):
        return output

    suite = sevenlink.Suite(
        name="properties",
        dataset=[{"id": i, "input": i, "score": value, "group_id": i // 2} for i, value in values],
        system=RECORDED,
        evaluators=[{"type": "python", "criterion": "ok", "callable": same, "range": [0, 1]}],
        gate={"rules": [{"id": str(i), "metric": "ok", **rule} for i, rule in enumerate(rules)]},
    )
    return sevenlink.run(suite, store=store, direct=True).decisions


@pytest.mark.slow
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([0, 0.25, 0.75, 1, 1, None]), max_size=40), st.randoms(use_true_random=False))
def test_decisions_survive_shuffling_mirror_and_only_lose_by_errors(tmp_path_factory, more, random):
    store, values, limits = tmp_path_factory.mktemp("store"), list(enumerate([1, 0.5, *more])), [0.125, 0.5, 0.875]
    minima = [{"min": limit} for limit in limits]
    plain = decide(store, values, minima)
    assert decide(store, random.sample(values, len(values)), minima) == plain
    mirror = [(i, None if value is None else 1 - value) for i, value in values]
    mirrored = decide(store, mirror, [{"max": 1 - limit, "lower_is_better": True} for limit in limits])
    lossy = decide(store, [(0, None), *values[1:]], minima)
    for before, opposite, after in zip(plain, mirrored, lossy):
        assert (opposite.state, opposite.upper) == (before.state, pytest.approx(1 - before.lower))
        assert after.lower <= before.lower <= before.upper <= after.upper
        assert after.state in (before.state, "INSUFFICIENT_EVIDENCE")
