"""Prompts, classes and expected calls mean what their authors wrote."""

import pytest

from sevenlink.calls.stage import CallError
from sevenlink.calls.templates import compile_template
from sevenlink.evaluators.base import PASSED
from sevenlink.evaluators.classification import Classification
from sevenlink.evaluators.earlier import as_of
from sevenlink.evaluators.expected_calls import difference, expected_calls


def rendered(source, given):
    return compile_template("prompt", source, ["input"])[0]({"input": given})


@pytest.mark.parametrize(
    ("source", "given", "sent"),
    [
        ("Q: {{ input }}\n\n", "x", "Q: x\n\n"),
        ("{{ input.items }}", {"items": [1]}, "[1]"),
        ("{{ input.values | default('none') }} {{ input.keys is defined }}", {}, "none False"),
        ("{% for key, value in input.items() %}{{ key.upper() }}{% endfor %}", {"a": 1}, "A"),
        ("{{ input | tojson }}", {"b": "l'été <", "a": 1}, '{"b": "l\'été <", "a": 1}'),
        ("[{{ input.context }}]", {"context": None}, "[]"),
    ],
)
def test_a_prompt_is_sent_as_written(source, given, sent):
    assert rendered(source, given) == sent


@pytest.mark.parametrize(
    ("source", "given"),
    [("{{ input.items }}", {}), ("{{ input['values'] }}", {}), ("{{ input.title }}", "x"), ("{{ input.pop() }}", [1])],
)
def test_an_absent_field_is_absent_whatever_its_name(source, given):
    with pytest.raises(CallError):
        rendered(source, given)


def test_a_whole_number_is_one_class_from_version_2():
    settings = {"type": "classification", "criterion": "c"}
    assert Classification(**settings).score("1.0", "1") is PASSED
    assert Classification(**settings).score("1.10", "1.1") is not PASSED
    assert as_of("classification", 1)(**settings).score("1.0", "1") is not PASSED


@pytest.mark.parametrize(
    ("arguments", "meets"),
    [({"n": 2}, True), ({"n": 1, "by": {"unit": "m"}}, True), ({"n": 3}, False), ({}, False), ({"n": [1, 2]}, False)],
)
def test_an_expected_call_may_list_the_allowed_values(arguments, meets):
    [call] = expected_calls([{"area": {"n": [1, 2], "by": [{"unit": ["m", "cm"]}, ""]}}])
    assert (call.name, difference(call.arguments, arguments, allows_more=False) is None) == ("area", meets)
