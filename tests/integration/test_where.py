"""`where` limits an evaluator or a rule to some cases."""

import pytest
from support.projects import cases

OK = {"type": "exact_match", "criterion": "ok"}
BILLING = {"metadata.topic": "billing"}


def rows(billing_fails=0):
    """40 billing cases in two languages, and 20 others in a third that all fail."""
    made = cases(40 - billing_fails, 20 + billing_fails)
    topics = [{"topic": "billing", "lang": ("en", "de")[i % 2]} for i in range(40)] + [
        {"topic": "chat", "lang": "fr"}
    ] * 20
    return [row | {"metadata": metadata} for row, metadata in zip(made, topics)]


def gate(**rule):
    return {"rules": [{"id": "limited", "metric": "ok", **rule}]}


def verified(project):
    return project.cli("verify", "latest").code == 0


def test_a_rule_is_decided_on_its_own_cases(project):
    summary = project.suite(rows(), gate=gate(min=0.8, where=BILLING)).run()
    (decision,) = summary.decisions
    assert (decision.state, decision.eligible, decision.slice) == ("PASS", 40, "where metadata.topic is billing")
    assert summary.metrics[0].eligible == 60
    assert verified(project)


def test_every_view_says_that_a_rule_is_limited(project):
    project.suite(rows(), gate=gate(min=0.8, where=BILLING))
    shown = project.cli("run", "suite.yaml", "--direct", "--junit", "j.xml", "--summary", "m.md").out
    project.cli("report", "latest", "--out", "r.html")
    files = [project.folder / name for name in ("j.xml", "m.md", "r.html")]
    for text in (shown, project.cli("plan", "suite.yaml").out, *(file.read_text("utf-8") for file in files)):
        assert "where metadata.topic is billing" in " ".join(text.split())


def test_cases_outside_an_evaluator_are_ineligible_and_need_no_expected_value(project):
    some = [row | {"expected": None} if row["metadata"]["topic"] == "chat" else row for row in rows()]
    (metric,) = project.suite(some, evaluators=[OK | {"where": BILLING}]).run().metrics
    assert (metric.total, metric.eligible, metric.estimate) == (60, 40, 1)
    assert metric.note == "Only for cases where metadata.topic is billing."
    assert verified(project)


def test_a_changed_where_is_measured_again(project):
    project.suite(rows(), evaluators=[OK | {"where": BILLING}]).run()
    assert project.suite(evaluators=[OK | {"where": {"metadata.topic": "chat"}}]).run().metrics[0].estimate == 0


@pytest.mark.parametrize("on_rule", [True, False])
def test_each_leaves_out_the_slices_that_have_no_selected_case(project, on_rule):
    limit = {"where": BILLING}
    rules = gate(max_failures=0, each="metadata.lang", **(limit if on_rule else {}))
    summary = project.suite(rows(1), evaluators=[OK if on_rule else OK | limit], gate=rules).run()
    found = [(each.slice.split(",")[0], each.state) for each in summary.decisions]
    assert found == [("metadata.lang=de", "FAIL"), ("metadata.lang=en", "PASS")]
    assert verified(project)


@pytest.mark.parametrize("on_rule", [True, False])
@pytest.mark.parametrize(
    ("where", "said"),
    [
        ({"metadata.topik": "billing"}, "Did you mean 'metadata.topic'"),
        ({"metadata.topic": "biling"}, "Did you mean 'billing'"),
        ({"metadata.topic": "chat", "metadata.lang": "en"}, "there is none"),
        ({"output.topic": "billing"}, "cannot look at the output"),
        ({"metadata": {"topic": "billing"}}, "with dots"),
        ({"metadata.topic": []}, "a list of values"),
    ],
)
def test_a_where_that_selects_nothing_is_refused(project, where, said, on_rule):
    limit = {"where": where}
    project.suite(
        rows(), evaluators=[OK if on_rule else OK | limit], gate=gate(max_failures=0, **(limit if on_rule else {}))
    )
    result = project.cli("run", "suite.yaml", "--direct")
    assert result.code == 2
    assert said in " ".join(result.err.split())


def test_a_rule_outside_its_evaluator_is_refused(project):
    project.suite(
        rows(), evaluators=[OK | {"where": BILLING}], gate=gate(max_failures=0, where={"metadata.lang": "fr"})
    )
    assert project.cli("run", "suite.yaml", "--direct").code == 2


def test_no_failures_among_no_eligible_cases_is_no_pass(project):
    some = [row | {"expected": None} if row["metadata"]["topic"] == "billing" else row for row in rows()]
    project.suite(some, evaluators=[OK | {"if_no_expected": "exclude"}], gate=gate(max_failures=0, where=BILLING))
    refused = project.cli("run", "suite.yaml", "--direct", "--json")
    assert (refused.code, refused.data["error"]["reason"]) == (2, "no_eligible_cases")
    project.suite(gate=gate(max_failures=0)).run()
    later = project.cli(
        "gate", "latest", "--policy", project.write("p.yaml", gate(max_failures=0, where=BILLING)), "--json"
    )
    assert (later.code, later.data["decisions"][0]["state"]) == (3, "INSUFFICIENT_EVIDENCE")


def test_a_listed_value_that_no_case_has_is_refused(project):
    project.suite(rows(), gate=gate(min=0.8, where={"metadata.topic": ["billing", "chatt"]}))
    result = project.cli("run", "suite.yaml", "--direct")
    assert (result.code, "no case has 'chatt'" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "selected"), [(7, 2), ("7", 1), (True, 2), ("billing", 1), ("1.10", 1), (None, 1), ([7, True], 4)]
)
def test_values_match_the_text_of_cells(project, value, selected):
    cells = ["7", "7.0", "true", "TRUE", " Billing", "1.10", "1.1", ""]
    project.write("cases.csv", "input,expected,tag\n" + "".join(f"q{i},q{i},{cell}\n" for i, cell in enumerate(cells)))
    project.suite(
        dataset={"path": "cases.csv", "metadata": ["tag"]}, gate=gate(max_failures=0, where={"metadata.tag": value})
    )
    assert project.run().decisions[0].eligible == selected


def test_a_later_policy_may_limit_its_rules(project):
    project.suite(rows()).run()
    project.write("policy.yaml", gate(min=0.8, where=BILLING))
    assert project.cli("gate", "latest", "--policy", "policy.yaml").code == 0
    project.write("policy.yaml", gate(max_failures=0, where={"metadata.topic": "none"}))
    assert project.cli("gate", "latest", "--policy", "policy.yaml").code == 2


def test_a_comparison_sees_only_the_selected_cases(project):
    rules = gate(kind="non_inferiority", margin=0.1, where=BILLING)
    before = project.suite(rows(), gate=rules).run()
    project.write("app.py", "def answer(x):\n    return 'other'\n")  # gains the 20 others, and loses all of billing
    (decision,) = project.run(baseline=before.run_id).decisions
    assert (decision.state, decision.estimate, decision.eligible) == ("FAIL", -1, 40)
    assert verified(project)


def test_selected_cases_that_the_baseline_lacks_do_not_block(project):
    before = project.suite(rows()).run()
    new = [{"id": f"n{i}", "input": f"n{i}", "expected": "other", "metadata": {"topic": "new"}} for i in range(3)]
    project.suite(
        rows() + new, gate=gate(kind="non_inferiority", margin=0.5, where={"metadata.topic": ["new", "chat"]})
    )
    assert project.run(baseline=before.run_id).exit_code == 0


@pytest.mark.parametrize(
    ("tiers", "code"), [({0: "vip", 10: "basic"}, 2), ({0: "vip", 10: "vip"}, 0), ({9: "vip", 15: "basic"}, 0)]
)
def test_a_column_that_is_filled_only_at_the_top_of_each_block_is_refused(project, tiers, code):
    rows = [{"input": f"q{at}", "expected": f"q{at}", "metadata": {"tier": tiers.get(at, "")}} for at in range(20)]
    rule = {"id": "a", "metric": "ok", "max_failures": 0, "where": {"metadata.tier": "vip"}}
    found = project.suite(rows, gate={"rules": [rule]}).cli("run", "suite.yaml", "--direct")
    assert (found.code, "fill it down" in found.err) == (code, code == 2)
