"""`type: classification`: its figures, its rules, and its evidence."""

import csv
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_fscore_support
from support.forging import Forgery

from sevenlink.stats import classes

LONG = "balance_not_updated_after_cheque_or_cash_deposit"
# Per true and predicted class, the number of cases. None is a missing prediction.
PETS = {("cat", "cat"): 40, ("cat", "dog"): 6, ("dog", "dog"): 30, ("dog", "cat"): 3, ("dog", "a secret guess"): 2}
PETS |= {("owl", "cat"): 4}


def suite(project, counts, *rules, evaluator=(), more=lambda i: {}, **gate):
    pairs = [pair for pair, number in counts.items() for _ in range(number)]
    rows = [
        {"id": f"c{i}", "input": f"question {i}", "expected": truth, "said": said, **more(i)}
        for i, (truth, said) in enumerate(pairs)
    ]
    return project.suite(
        rows,
        system={"recorded": {"field": "said"}},
        evaluators=[{"type": "classification", "criterion": "pet", **dict(evaluator)}],
        gate={"rules": [{"id": f"r{i}", **rule} for i, rule in enumerate(rules)], **gate},
    )


def figures(summary, metric, name=None):
    (found,) = [each for each in summary.metrics if (each.id, each.slice) == (metric, name and f"class={name}")]
    return found.estimate, found.lower, found.upper


def states(summary):
    return [(each.slice, each.state) for each in summary.decisions]


def exact(hits, of):
    return binomtest(hits, of).proportion_ci()


def test_the_snacks_give_the_reference_values(project, public_data):
    with open(Path(public_data, "classifiers", "snacks.csv")) as file:
        rows = [{"input": i, "expected": row["true_label"], **row} for i, row in enumerate(csv.DictReader(file))]
    summary = suite(project, {}).suite(rows, system={"recorded": {"field": "pred_label"}}).run()
    for metric, name, wanted in (
        ("pet.precision", 3, (0.8980, 0.7777, 0.9660)),
        ("pet.recall", 3, (0.8800, 0.7569, 0.9547)),
        ("pet.f1", 3, (0.8889, 0.8026, 0.9450)),
        ("pet.macro_recall", None, (0.8637, 0.8191, 0.9083)),
        ("pet.macro_f1", None, (0.8619,)),
        ("pet", None, (0.8634,)),
    ):
        assert figures(summary, metric, name)[: len(wanted)] == pytest.approx(wanted, abs=5e-5)


def test_estimates_are_scikit_learns_and_a_class_never_predicted_does_not_pass(project):
    summary = suite(project, PETS, {"metric": "pet.precision", "each": "class", "min": 0.6}).run()
    truth, said = zip(*(pair for pair, number in PETS.items() for _ in range(number)))
    wanted = precision_recall_fscore_support(truth, said, labels=["cat", "dog", "owl"], zero_division=0)
    for kind, values in zip(("precision", "recall", "f1"), wanted):
        found = [figures(summary, f"pet.{kind}", name)[0] or 0 for name in ("cat", "dog", "owl")]
        assert found == pytest.approx(list(values))
    assert [figures(summary, f"pet.macro_{kind}")[0] for kind in ("recall", "f1")] == pytest.approx(
        [wanted[1].mean(), wanted[2].mean()]
    )
    assert figures(summary, "pet.precision", "owl") == (None, 0, 1)
    assert states(summary) == [("class=cat", "PASS"), ("class=dog", "PASS"), ("class=owl", "INSUFFICIENT_EVIDENCE")]
    assert "never predicted" in summary.headline


def test_a_missing_prediction_could_be_any_class(project):
    summary = suite(project, PETS | {("cat", None): 2, ("dog", None): 5}).run()
    assert figures(summary, "pet.precision", "cat") == pytest.approx((40 / 47, exact(40, 52).low, exact(42, 49).high))
    assert figures(summary, "pet.recall", "cat") == pytest.approx((40 / 46, exact(40, 48).low, exact(42, 48).high))
    shares = (40 / 53, exact(40, 60).low, exact(42, 55).high)
    assert figures(summary, "pet.f1", "cat") == pytest.approx([2 * j / (1 + j) for j in shares])


@pytest.mark.parametrize("size", [1, 3])
def test_the_interval_holds_that_of_every_way_to_fill_in_missing_predictions(size):
    truth = np.arange(90) % 3
    said = np.where(np.arange(90) % 7 == 0, (truth + 1) % 3, truth)[:, None]
    units, gaps = classes.Units(np.arange(90) // size, np.full(90, float(size)), size > 1), [3, 4]

    def intervals(fill):
        said[gaps, 0] = fill
        of_class = [each(truth, said, 0, units, 0.025) for each in (classes.precision, classes.recall, classes.f1)]
        return [*of_class, classes.macro_f1(truth, said, 0, units, 0.025)]

    bounded = intervals(classes.MISSING)
    for fill in product((0, 1, 2, classes.NO_CLASS), repeat=2):
        for outer, inner in zip(bounded, intervals(fill)):
            assert outer.lower - 1e-7 <= inner.lower <= inner.estimate <= inner.upper <= outer.upper + 1e-7


def test_copies_of_a_case_in_a_cluster_or_as_replicates_add_no_evidence(project):
    def all_figures(summary):
        return [value or 0 for each in summary.metrics for value in (each.estimate, each.lower, each.upper)]

    alone = all_figures(suite(project, PETS).run())
    suite(project, {pair: 3 * n for pair, n in PETS.items()}, more=lambda i: {"group_id": i // 3})
    assert all_figures(project.run()) == pytest.approx(alone, abs=1e-6)
    project.write("app.py", "def answer(x):\n    return x['said']")
    suite(project, PETS, more=lambda i: {}).suite(
        dataset={"path": "cases.jsonl", "input": ["id", "said"]}, system={"callable": "app:answer"}, replicates=3
    )
    assert all_figures(project.run()) == pytest.approx(alone, abs=1e-6)


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ({"metric": "pet.recall", "class": "Cats", "max": 1}, "has the class 'Cats'.*Did you mean 'cat'"),
        ({"metric": "pet", "class": "a secret guess", "max_failures": 0}, "no case of pet has the class"),
        ({"metric": "pet.recall", "class": "", "min": 0}, "name one class"),
        ({"metric": "pet.recall", "class": ["cat"], "min": 0}, "name one class"),
        ({"metric": "pet.recall", "min": 0}, "Add `class: VALUE`"),
        ({"metric": "pet.recall", "class": "cat", "each": "class", "min": 0}, "not both"),
        ({"metric": "pet.recall", "class": "cat", "min": 80}, "80% is written"),
        ({"metric": "pet.macro_f1", "class": "cat", "min": 0}, "mean over all classes"),
        ({"metric": "pet.f1", "class": "cat", "max_failures": 0}, "Write `metric: pet`"),
        ({"metric": "pet.f1", "class": "cat", "kind": "superiority"}, "cannot be compared"),
    ],
)
def test_a_rule_that_fits_no_class_is_refused(project, rule, says):
    result = suite(project, PETS, rule).cli("run", "suite.yaml", "--direct")
    assert result.code == 2
    assert re.search(says, " ".join(result.err.split()))


def test_a_later_policy_may_name_a_class_but_not_misspell_it(project):
    suite(project, {(7, "7"): 30, (True, "TRUE"): 30, ("Cat", " cat"): 30}, evaluator={"ignore_case": True}).run()
    for name, code in ((7, 0), (True, 0), ("CAT", 0), ("kat", 2)):
        project.write("policy.yaml", {"rules": [{"id": "r", "metric": "pet.f1", "class": name, "min": 0.9}]})
        assert project.cli("gate", "latest", "--policy", "policy.yaml").code == code


@pytest.mark.parametrize(
    ("counts", "says"),
    [
        ({(("cat", "dog"), "cat"): 1}, "a case has one class"),
        ({("x" * 201, "cat"): 1}, "limit of 200"),
        ({(i, i): 1 for i in range(1001)}, "1,001 classes"),
    ],
)
def test_expected_values_that_are_no_classes_are_refused(project, counts, says):
    result = suite(project, counts).cli("run", "suite.yaml", "--direct")
    assert (result.code, says in " ".join(result.err.split())) == (2, True)


def test_macro_f1_gates_only_where_approximate_is_allowed_and_few_perfect_cases_do_not_pass(project):
    rule, right = {"metric": "pet.macro_f1", "min": 0.9}, {("cat", "cat"): 100, ("dog", "dog"): 100}
    assert suite(project, right, rule).run().decisions[0].reason == "approximate_interval"
    assert suite(project, right, rule, allow_approximate=True).run().exit_code == 0
    assert suite(project, right | {("dog", "dog"): 3}, rule, allow_approximate=True).run().exit_code == 3


def test_where_and_slices_narrow_the_cases_and_the_classes(project):
    rules = (
        {"metric": "pet.precision", "each": "class", "where": {"metadata.half": "a"}, "min": 0.9},
        {"metric": "pet.recall", "class": "dog", "each": "metadata.half", "min": 0.5},
        {"metric": "pet", "class": "dog", "max_failures": 4},
    )
    suite(project, PETS, *rules, more=lambda i: {"metadata": {"half": "ab"[i >= 46]}})
    decisions = project.run().decisions
    assert [(each.slice.partition(" where")[0], each.estimate, each.state) for each in decisions] == [
        ("class=cat,", 1, "PASS"),
        ("class=dog, metadata.half=b", 30 / 35, "PASS"),
        ("class=dog", 5, "FAIL"),
    ]
    planned = project.cli("plan", "suite.yaml", "--json").data["rules"]
    assert [each["can_pass"] for each in planned] == [True, True, True]
    limited = {"where": {"metadata.half": "b"}}
    summary = suite(project, PETS, evaluator=limited, more=lambda i: {"metadata": {"half": "ab"[i >= 46]}}).run()
    assert {each.slice for each in summary.metrics} == {None, "class=dog", "class=owl"}


@pytest.mark.slow
def test_a_class_that_got_worse_fails_its_comparison_and_a_new_one_is_left_out(project):
    before = {("cat", "cat"): 300, ("dog", "dog"): 20}
    baseline = suite(project, before).run().run_id
    rules = [
        {"metric": "pet.recall", "each": "class", "kind": "non_inferiority", "margin": 0.1},
        {"metric": "pet.macro_recall", "kind": "non_inferiority", "margin": 0.1},
    ]
    after = {("cat", "cat"): 300, ("dog", "cat"): 20}
    summary = suite(project, after, *rules).run(baseline=baseline)
    assert states(summary) == [("class=cat", "PASS"), ("class=dog", "FAIL"), (None, "FAIL")]
    assert {each.id: each.estimate for each in summary.comparisons} == {"pet": -1 / 16, "pet.macro_recall": -0.5}
    assert project.cli("verify", summary.bundle).code == 0
    assert project.cli("plan", "suite.yaml", "--baseline", baseline).code == 0
    summary = suite(project, before | {("owl", "cat"): 5}, *rules).run(baseline=baseline)
    assert [where for where, _ in states(summary)] == ["class=cat", "class=dog", None]
    assert [each.estimate for each in summary.comparisons] == [0, 0]


@pytest.mark.slow
def test_an_early_look_leaves_an_unreached_class_undecided(project):
    counts = {("cat", "dog"): 200, ("dog", "dog"): 200, ("owl", "owl"): 1}
    ceiling = {"metric": "pet.macro_recall", "max": 0.6, "lower_is_better": True}
    rules = {"metric": "pet.f1", "each": "class", "min": 0.5}, ceiling
    summary = suite(project, counts, *rules, stop_early=True).run()
    assert (summary.stopped_early.cases, summary.exit_code) == (75, 1)
    assert [(each.slice, each.reason) for each in summary.decisions[2:]] == [
        ("class=owl", "stopped_early"),
        (None, "stopped_early"),
    ]
    assert figures(summary, "pet.macro_recall")[2] > 2 / 3
    assert project.cli("export", "latest", "--out", "bag", "--no-content").code == 0
    assert [project.cli("verify", each).code for each in (summary.bundle, "bag")] == [0, 0]


@pytest.mark.slow
def test_evidence_without_content_is_recomputed_and_holds_no_output(project):
    import pyarrow.parquet as pq

    rule = {"metric": "pet.precision", "class": "cat", "min": 0.7}
    summary = suite(project, PETS | {("cat", None): 1}, rule).run()
    exported = project.cli("export", "latest", "--out", "bag", "--no-content", "--json").data
    assert exported["slice_values"] == {}
    for path in (project.folder / "bag" / "data").iterdir():
        text = str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        assert not re.search(r"secret guess|\b(cat|dog|owl)\b", text)
    assert [project.cli("verify", each).code for each in (summary.bundle, "bag")] == [0, 0]
    assert "secret guess" not in project.cli("run", "suite.yaml", "--direct", "--no-content").out

    forged = Forgery(summary.bundle, project.folder / "forged")
    forged.row("measure", 84, code="predicted=dog").keys()  # an owl that was taken for a cat
    assert "scoring again gives" in " ".join(project.cli("verify", "forged").out.split())


def test_long_names_stay_whole_in_the_terminal_and_the_report_has_the_matrix(project):
    counts = {(f"{LONG}_{i}", f"{LONG}_{i}"): 2 for i in range(76)} | {("<b>x", f"{LONG}_1"): 3, ("<b>x", "?"): 1}
    suite(project, counts, evaluator={"criterion": "intent_is_correct"})
    result = project.cli("run", "suite.yaml", "--direct")
    lines = result.out.splitlines()
    assert {f"  {LONG}_1", "intent_is_correct.macro_recall"} <= set(lines)
    assert max(len(line) for line in lines if "Bundle" not in line) <= 80
    assert {f"  {LONG}_{i}" for i in range(76)} <= set(project.cli("inspect", "latest").out.splitlines())
    page = next(project.store.rglob("report.html")).read_text()
    matrix = page.partition('class="confusion"')[2].partition("</table>")[0]
    assert (matrix.count("<tr>"), matrix.count('class="hit'), "<b>x" in matrix) == (78, 76, False)
    assert re.findall(r'class="miss[^>]*>(\d+)', matrix) == ["3", "1"]
