"""Only the fields that a list names pass the filter that leaves content out."""

import pytest

from sevenlink.records.without_content import printed_summary, printed_try, stored_summary
from sevenlink.summary import Summary

NEW = {"new_field": "Ada's address"}
SUMMARY = Summary(run_id="r1", suite="demo", status="COMPLETE", started_at="2026-01-01T00:00:00+00:00")


@pytest.mark.parametrize("without_content", [printed_summary, stored_summary])
def test_a_new_field_of_a_summary_or_of_its_rows_does_not_pass(without_content):
    rows = {
        "metrics": [{"id": "ok", "estimate": 0.5} | NEW],
        "comparisons": [{"id": "ok", "regressed": ["Ada"]} | NEW],
        "decisions": [{"rule": "floor"} | NEW],
        "judges": [{"criterion": "ok"} | NEW],
        "factors": [{"kind": "failure", "factor": "Ada", "basis": None, "case_ids": ["Ada"]} | NEW],
        "recommendation": [{"focus": "none", "text": "Release it."} | NEW],
    }
    kept = without_content(SUMMARY.model_dump() | rows | NEW)
    assert "Ada" not in str(kept)
    assert kept["metrics"] == [{"id": "ok", "estimate": 0.5}]


def test_a_new_field_of_a_try_does_not_pass():
    verdicts = {"verdicts": [{"verdict": "pass"} | NEW]}
    case = {"previous": {"from": "try"} | verdicts | NEW} | verdicts | NEW
    shown = {"verdicts": [{"verdict": "pass"}]}
    assert printed_try({"cases": [case]} | NEW) == {"cases": [{"previous": {"from": "try"} | shown} | shown]}


def test_why_a_system_was_called_again_is_printed():
    why = ["The system was called because prompt.txt changed."]
    assert SUMMARY.model_copy(update={"no_content": True, "called_again": why}).as_printed().called_again == why
