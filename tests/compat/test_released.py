"""All that a release offered still holds. Additions pass; removals and changes fail."""

import re
from pathlib import Path

import pytest
from support.projects import ROOT, Project

from compat import facts, tour

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


# What was taken away on purpose, by the start of its facts. CHANGELOG.md has the upgrade step for each.
EXCEPTIONS = (
    "history support-intent: .runs[].comparisons[].note is",  # history pairs as compare does, which has no note here
    # The list is empty here now. Labels that were not drawn send a rule to a person, instead of giving a warning.
    "judges validate {judged} --criterion answer_correct: .warnings[] is",
    "export other --suite support-intent --out exported --no-content: .slice_values.metadata",  # they have aliases
    "suite > system > spot_check",
    "sevenlink runs > --limit defaults",  # it is still 50, but for the new --export, which takes all runs
)

# Behaviour that changed on purpose, by its heading in CHANGELOG.md, with the tests in `integration` of what holds now.
CHANGED_BEHAVIOUR = {
    "reuse and cost": ["test_reuse", "test_model_calls", "test_rounds_with"],
    "baselines and releases": ["test_last_allowed", "test_releases", "test_trust", "test_rounds", "test_imports"],
    "judges and labels": ["test_python_judges", "test_rubrics", "test_labels_first", "test_labels_teams"],
    "secrets and data": ["test_environment_secrets", "test_retention", "test_patterns"],
    "what now exits 2": ["test_doubts", "test_datasets", "test_imports"],
    "results that change": ["test_evaluator_versions", "test_pairing", "test_agents", "test_traces"],
}


def assert_kept(name, current):
    for release in RELEASES:
        released = (release / f"{name}.txt").read_text("utf-8").splitlines()
        broken = facts.broken({fact for fact in released if not fact.startswith(EXCEPTIONS)}, current)
        assert not broken, "\n".join([f"since {release.name}:", *broken])


def test_each_upgrade_step_is_listed_with_its_tests():
    headings = re.findall(r"^### Upgrade: (.+)$", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert headings == list(CHANGED_BEHAVIOUR)
    tests = {file.stem for file in (ROOT / "tests" / "integration").iterdir()}
    assert {name for names in CHANGED_BEHAVIOUR.values() for name in names} <= tests


@pytest.mark.slow
@pytest.mark.parametrize("name", ["python_names", "commands", "suite_keys", "flow_entry_points"])
def test_what_was_offered_is_kept(name):
    assert_kept(name, set(getattr(facts, name)()))


@pytest.mark.slow
def test_commands_keep_their_exit_codes_json_fields_and_record_columns(tmp_path):
    project = Project(tmp_path)
    assert_kept("outputs", set(tour.outputs(project.folder, project.cli)))
    assert_kept("record_columns", set(tour.record_columns(project.folder)))


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, c=2: None, False),
        (lambda a=0, b=1: None, False),
        (lambda a: None, True),
        (lambda a, c=1: None, True),
        (lambda a, b=2: None, True),
        (lambda a, c=0, b=1: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
    ],
)
def test_an_addition_passes_and_a_change_does_not(changed, is_break):
    released, current = ({"f", *facts.signature("f", each)} for each in (lambda a, b=1: None, changed))
    assert bool(facts.broken(released, current)) == is_break
