"""Variants of a suite's system: `sweep`, `--variant`, and the history that each has to itself."""

import json

import pytest
from support.projects import ROOT, Project, cases

import sevenlink
from sevenlink.suite.file import load_suite
from sevenlink.suite.variants import as_variant

APP = """
    import sevenlink

    def answer(x, config):
        if config.get("down"):
            raise RuntimeError("it is down")
        is_right = int(x.split()[1]) < config["right"]
        return sevenlink.Result(x if is_right else "wrong", cost=config.get("price", 1))
    """
VARIANTS = {"good": {"config": {"right": 30, "price": 2}}, "cheap": {"config.right": 29}, "poor": {"config.right": 5}}


def varied(project, right=0, variants=VARIANTS, **settings):
    project.write("app.py", APP)
    system = {"callable": "app:answer", "version": "v1", "config": {"right": right, "price": 1, "down": False}}
    return project.suite(system=system, variants=variants, **settings)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """The suite's own system is blocked, and then its variants run, under the same version. The last is allowed."""
    project = varied(Project(tmp_path_factory.mktemp("swept")), variants=dict(reversed(VARIANTS.items())))
    own, sweep = project.run(), project.cli("sweep", ".", "--direct", "--json")
    assert (own.exit_code, sweep.code) == (1, 0), sweep.err
    return project, own.run_id, {each["name"]: each["run_id"] for each in sweep.data["runs"]}, sweep.data


def test_a_sweep_ranks_and_names_the_cheapest(swept):
    _, _, ids, sweep = swept
    rows = [(each["name"], each["estimate"], each["could_be_best"], each["cost"]) for each in sweep["ranking"]]
    assert rows == [("good", 1, True, 2), ("cheap", 29 / 30, True, 1), ("poor", 5 / 30, False, 1)]
    assert sweep["cheapest"] == "cheap"
    assert swept[0].cli("rank", *ids.values(), "--json").data["ranking"] == sweep["ranking"]


@pytest.mark.parametrize(
    "command",
    [
        ["gate", "latest"],
        ["gate", "latest", "--suite", "demo"],
        ["gate", "--system-version", "v1"],
        ["inspect", "latest"],
        ["diagnose", "latest"],
        ["verify", "latest"],
        ["baseline", "set", "chosen", "latest"],
    ],
    ids=" ".join,
)
def test_a_variant_answers_only_when_it_is_named(swept, command):
    project, own, ids, _ = swept
    assert project.cli(*command, "--json").data["run_id"] == own
    assert project.cli(*command, "--variant", "cheap", "--json").data["run_id"] == ids["cheap"]
    mistyped = project.cli(*command, "--variant", "chaep")
    assert mistyped.code in (2, 5)
    assert "'cheap'" in mistyped.err or "cheap?" in mistyped.err


@pytest.mark.slow
def test_views_keep_the_histories_apart(swept):
    project, own, ids, _ = swept
    for flags, wanted in (([], own), (["--variant", "poor"], ids["poor"])):
        assert [each["run_id"] for each in project.cli("history", "demo", *flags, "--json").data["runs"]] == [wanted]
        assert [each["run_id"] for each in project.cli("status", *flags, "--json").data["suites"]] == [wanted]
        release = project.cli("audit", "--system-version", "v1", *flags, "--json").data["release"]
        assert [each["run_id"] for each in release["decisions"]] == [wanted]
    assert [each["variant"] for each in project.cli("runs", "--json").data] == ["good", "cheap", "poor", None]
    assert project.cli("gate", own, "--variant", "good").code == 2
    assert "demo [good]" in project.cli("gate", ids["good"]).out
    trend = next(project.store.glob(f"bundles/demo/*{ids['good']}/data/trend.json"))
    assert [point["run_id"] for point in json.loads(trend.read_text())] == [ids["good"]]


def test_plan_and_try_reuse_the_calls_of_a_variant(swept):
    project, _, ids, _ = swept
    assert project.cli("plan", ".", "--variant", "poor", "--json").data["links"][0]["cached"]
    tried = project.cli("try", ".", "--variant", "cheap", "--failed", "--json").data["cases"]
    assert [(each["case_id"], each["reused"], each["previous"]["from"]) for each in tried] == [
        ("c29", True, ids["cheap"])
    ]


def test_evidence_without_content_names_its_variant(swept, tmp_path):
    project = swept[0]
    assert project.cli("export", "latest", "--variant", "good", "--no-content", "--out", tmp_path / "out").code == 0
    assert project.cli("verify", tmp_path / "out", "--json").data["variant"] == "good"


def test_last_allowed_is_of_one_history(project):
    own = varied(project, right=30).run().run_id
    first = project.run(variant="good", baseline="last-allowed")
    assert (first.baseline, first.variant, first.exit_code) == (None, "good", 0)
    assert project.cli("compare", first.run_id, "last-allowed", "--json").data["baseline"] == own
    compared = project.cli("compare", own, "last-allowed", "--variant", "good", "--json").data
    assert (compared["baseline"], compared["variant"]) == (first.run_id, None)
    assert project.cli("gate", first.run_id, "--policy", "suite.yaml", "--json").data["variant"] == "good"
    assert project.run(baseline="last-allowed").baseline == own
    assert project.run(variant="good", baseline="last-allowed").baseline == first.run_id


def test_a_refusal_outdates_its_own_history_alone(project):
    varied(project, right=30).run()
    project.run(variant="good")
    assert project.cli("run", ".", "--direct", "--variant", "good", "--baseline", "absent").code == 2
    assert (project.cli("gate", "latest").code, project.cli("gate", "latest", "--variant", "good").code) == (0, 5)
    assert project.cli("run", ".", "--direct", "--baseline", "absent").code == 2
    project.run(variant="good")
    assert (project.cli("gate", "latest").code, project.cli("gate", "latest", "--variant", "good").code) == (5, 0)


@pytest.mark.parametrize("slip", [{"evaluators": []}, {"variants": {"good": {}, "b": {"callable": "app:absent"}}}])
def test_a_refused_sweep_outdates_every_variant(project, slip):
    varied(project, right=30).run()
    project.run(variant="good")
    assert project.suite(**slip).cli("sweep", ".", "--direct").code == 2
    assert (project.cli("gate", "latest").code, project.cli("gate", "latest", "--variant", "good").code) == (0, 5)


def test_a_variant_that_was_moved_in_the_register_is_found_out(project):
    varied(project).run(variant="good")
    assert project.cli("audit", "--system-version", "v1").code == 5
    for record in project.store.glob("runs/*"):
        record.rename(record.with_name(record.name.replace(".good.", ".")))
    assert project.cli("audit", "--json").data["bundles"][0]["reason"] == "evidence_differs"


def test_one_budget_serves_all_and_a_second_sweep_goes_on(project):
    varied(project, budget={"cost": 100}, concurrency={"system": 1})
    first = project.cli("sweep", ".", "--direct")
    assert first.code == 5
    assert "any of them could be the best:\npoor  PARTIAL  budget_exhausted" in first.out
    spent = [project.cli("inspect", "latest", "--variant", name, "--json").data["usage"] for name in VARIANTS]
    assert [each["system"]["cost"] for each in spent] == [60, 30, 10]
    assert sevenlink.sweep(project.folder, store=project.store, direct=True).exit_code == 0


def test_a_variant_that_breaks_is_not_ranked_as_bad(project):
    varied(project, variants={"down": {"config.down": True}, "a": {}, "b": {}}, gate={"stop_early": True})
    sweep = sevenlink.sweep(project.folder, store=project.store, direct=True)
    assert ([each.name for each in sweep.ranking], sweep.runs[0].status, sweep.exit_code) == (
        ["a", "b"],
        "RUN_ERROR",
        5,
    )
    assert "b is the same system as a." in sweep.warnings


def test_a_grid_keeps_spellings_and_secrets(project):
    project.suite(cases(2)).write("app.py", "def answer(x, config): return [config['version'], len(config['api_key'])]")
    project.write(
        "suite.yaml",
        """
        name: demo
        dataset: cases.jsonl
        system: {callable: "app:answer", config: {api_key: null}}
        evaluators: [{type: exact_match, criterion: ok}]
        variants:
          grid:
            version: [1.10, 2]
            config: {api_key: ["${KEY}", sk-typed-0123456789abcdef]}
        """,
    )
    result = project.cli("sweep", ".", "--direct", "--json", env={"KEY": "sk-held-0123456789"})
    names = [each["name"] for each in result.data["runs"]]
    assert names == [f"version={version},api_key#{at}" for version in ("1.10", "2") for at in (1, 2)]
    stored = project.stored_text()
    assert '["1.10",18]' in stored
    assert "0123456789" not in stored + result.out


def test_another_model_does_not_take_the_suite_s_price_unsaid(project):
    chat = {"provider": "openai_compatible", "base_url": "http://127.0.0.1:9/v1", "model": "small"}
    variants = {"a": {"chat.model": "large"}, "b": {"chat": {"model": "large", "price": {"input": 9}}}}
    project.suite(system={"chat": chat | {"price": {"input": 1, "output": 1}}}, variants=variants)
    suite = load_suite(project.folder)
    assert ["price" in str(as_variant(suite, name)._warnings) for name in variants] == [True, False]


def test_in_python_a_variant_may_be_another_function_or_kind(tmp_path):
    suite = sevenlink.Suite(
        name="demo",
        dataset=[{"input": "a", "expected": "A", "output": "b"}],
        system=lambda x: x,
        evaluators=[{"type": "exact_match", "criterion": "ok"}],
        variants={"upper": {"callable": lambda x: x.upper()}, "logged": {"recorded": {"field": "output"}}},
    )
    ranking = sevenlink.sweep(suite, store=tmp_path, direct=True).ranking
    assert [(each.name, each.estimate) for each in ranking] == [("upper", 1), ("logged", 0)]


@pytest.mark.parametrize(
    ("variants", "flags", "said"),
    [
        ({}, [], "declares no `variants`"),
        (VARIANTS, ["--variant", "god"], "good"),
        (VARIANTS, ["--metric", "okk"], "no_such_metric"),
        ({"a": {}, "b": {"confg": {}}}, [], "variants.b: `system` has no key confg"),
        ({"a": {}, "b": {"callable": "app:absent"}}, [], "absent"),
        ({"grid": {"config.right": 3}}, [], "list of values"),
        ({"grid": {"config.right": [3, 3]}}, [], "each value once"),
        ({"grid": {f"config.k{at}": [0, 1] for at in range(40)}}, [], "limit of 200"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_run(project, variants, flags, said):
    result = varied(project, variants=variants).cli("sweep", ".", "--direct", "--json", *flags)
    assert (result.code, said in result.out) == (2, True), result.out
    assert not project.store.exists()


def test_of_gsm8k_s_four_systems_only_one_could_be_the_best(project, public_data):
    ranking = project.cli("sweep", ROOT / "suites" / "gsm8k", "--direct", "--json").data["ranking"]
    assert [(each["name"], round(each["estimate"] * 1319), each["could_be_best"]) for each in ranking] == [
        ("175b_verification", 742, True),
        ("6b_verification", 515, False),
        ("175b_finetuning", 458, False),
        ("6b_finetuning", 286, False),
    ]


def test_a_classifier_is_ranked_by_accuracy_and_a_metric_of_classes_is_refused_before_any_run(project):
    gate = {"rules": [{"id": "each", "metric": "ok.recall", "each": "class", "min": 0.5}]}
    varied(project, evaluators=[{"type": "classification", "criterion": "ok"}], gate=gate)
    for metric in ("ok.recall", "ok.macro_f1"):
        refused = project.cli("sweep", ".", "--direct", "--metric", metric)
        assert (refused.code, "Choose from: ok, ok.macro_recall." in refused.err) == (2, True)
    assert not project.store.exists()
    found = project.cli("sweep", ".", "--direct", "--variant", "poor", "--variant", "good", "--json")
    assert (found.code, found.data["metric"], found.data["ranking"][0]["name"]) == (0, "ok", "good")


def test_a_config_key_that_the_suite_does_not_declare_is_refused(project):
    with pytest.raises(sevenlink.ConfigError, match="Did you mean 'right'"):
        varied(project, variants={"new": {"config": {"Right": 30}}}).run(variant="new")


@pytest.mark.parametrize(
    ("body", "flags", "refusal"),
    [
        ("config['a'] and config.get('c', x)", ["b=2"], "reads only a, c"),
        ("config['a'] and config.get('b') and x", ["b=2", "b=2"], ""),
        ("dict(config) and x", ["b=2"], ""),
        ("config['b'] and x", ["b=2", "b=3"], "two different values"),
    ],
)
def test_a_set_value_must_be_able_to_reach_the_code(project, body, flags, refusal):
    project.suite(system={"callable": "app:answer", "config": {"a": 1, "b": 1}})
    project.write("app.py", f"def answer(x, config):\n    return {body}")
    found = project.cli("run", "suite.yaml", "--direct", *(f"--set={each}" for each in flags))
    assert (found.code, refusal in found.err) == (2 if refusal else 0, True)
