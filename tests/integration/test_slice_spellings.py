"""Slice values that look alike."""

from support.projects import cases


def test_two_spellings_of_an_accent_are_one_slice_and_two_letter_cases_get_a_warning(project):
    cities = ["Z\u00fcrich", "Zu\u0308rich", "Bern", "BERN"]
    rows = [case | {"metadata": {"city": city}} for case, city in zip(cases(4), cities)]
    summary = project.suite(rows, slices=["metadata.city"]).run()
    sizes = {metric.slice.partition("=")[2]: metric.total for metric in summary.metrics if metric.slice}
    assert sizes == {"BERN": 1, "Bern": 1, "Z\u00fcrich": 2}
    assert any("both 'BERN' and 'Bern'." in warning for warning in summary.warnings)


def test_each_ignores_letter_case_unless_the_rule_is_as_written(project):
    rows = [case | {"metadata": {"lang": "en" if at else "EN"}} for at, case in enumerate(cases(30))]
    rule = {"id": "a", "metric": "ok", "min": 0.8, "each": "metadata.lang"}
    summary = project.suite(rows, gate={"rules": [rule]}).run()
    assert (summary.exit_code, summary.warnings) == (0, [])
    assert [(each.slice, each.total) for each in summary.metrics if each.slice] == [("metadata.lang=en", 30)]
    assert project.cli("verify", "latest").code == 0
    assert len(project.suite(gate={"rules": [rule | {"as_written": True}]}).run().decisions) == 2
