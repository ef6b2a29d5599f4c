"""A suite that may not mean what it says is refused or goes to a person, and one line settles it."""

import json
import subprocess

import pytest
from support.projects import cases, floor
from support.transcripts import chat

import sevenlink
from sevenlink.evaluators.checks import KINDS
from sevenlink.runs.directions import is_plainly_a_harm

OK = {"type": "exact_match", "criterion": "ok"}
PYTHON = {"type": "python", "criterion": "ok", "callable": "checks:ok"}
NEVER = {"rules": [{"id": "never", "metric": "ok", "max_failures": 0}]}


def rule(**settings):
    return {"rules": [{"id": "a", "metric": "ok"} | settings]}


def refusal(project, **options):
    with pytest.raises(sevenlink.ConfigError) as refused:
        project.run(**options)
    return refused.value


def passes_quietly(project, **options):
    summary = project.run(**options)
    return (summary.exit_code, summary.warnings) == (0, [])


def recorded(project, outputs, evaluator, expected="x", gate=NEVER):
    rows = [{"input": i, "expected": expected, "output": each} for i, each in enumerate(outputs)]
    evaluators = [{"criterion": "ok"} | evaluator]
    return project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate=gate)


def verdicts(project):
    return project.run().table("measure")["passed"].to_pylist()


@pytest.mark.parametrize(
    ("evaluator", "limits"),
    [
        (OK, {"max": 0.9}),
        (OK, {"min": 0}),
        (OK, {"min": 0, "max": 0.9}),
        (OK, {"max_failures": 30}),
        (OK, {"max_failures": 1, "where": {"input": "pass 1"}}),
        (OK | {"lower_is_better": True}, {"min": 0.1}),
        (PYTHON | {"lower_is_better": True}, {"max": 5}),
        (PYTHON, {"kind": "non_inferiority", "margin": 5}),
        (PYTHON | {"range": [1, 5]}, {"min": 1}),
        (PYTHON | {"range": [1, 5], "pass_at": 1}, {"max_failures": 0}),
    ],
)
def test_a_rule_that_cannot_fail_is_refused(project, evaluator, limits):
    project.write("checks.py", "def ok(output): return True")
    assert refusal(project.suite(evaluators=[evaluator], gate=rule(**limits))).reason == "cannot_fail"


def test_a_limit_on_the_good_side_is_meant_with_a_direction_or_in_a_band(project):
    project.suite(cases(20, 20))
    assert passes_quietly(project.suite(gate=rule(max=0.9, lower_is_better=True)))
    assert passes_quietly(project.suite(gate={"rules": rule(max=0.9)["rules"] + floor(0.1)["rules"]}))


def test_a_quantile_of_verdicts_that_cannot_fail_goes_to_a_person(project):
    project.write("checks.py", "def ok(output): return True")
    metrics = [{"id": "median", "type": "quantile", "source": "ok", "quantile": 0.5}]
    project.suite(evaluators=[PYTHON | {"lower_is_better": True}], metrics=metrics, gate=rule(metric="median", max=5))
    assert project.run().decisions[0].reason == "cannot_fail"


def test_an_override_must_be_declared_and_read(project, serve):
    config = {"model": "a", "guard": True, "limit": None, "search": {"top_k": 1}}
    project.suite(system={"callable": "app:answer", "config": config}, variants={"b": {"config.model": "b"}})
    for options in ({"system_config": {"model": "b"}}, {"variant": "b"}):
        assert "nothing reads config.model" in refusal(project, **options).message
    project.write("app.py", "def answer(x, config): return config and x")
    for wrong in ({"modle": "b"}, {"search.topk": 2}, {"search": {"topk": 2}}, {"guard": "never"}, {"limit": "off"}):
        assert refusal(project, system_config=wrong).reason == "bad_parameter"
    assert passes_quietly(project, variant="b", system_config={"search.top_k": 2, "guard": "off"})
    url = serve(lambda request: (200, request.body)).url
    project.suite(system={"http": {"url": url, "headers": {"X-Model": "{{ config.model }}"}}, "config": config})
    assert "nothing reads config.limit" in refusal(project, system_config={"limit": 2}).message
    assert passes_quietly(project, system_config={"model": "b"})


@pytest.mark.parametrize(
    "other",
    [
        *(
            {"tag": each}
            for each in ("data leak, pii", '["pii", "data leak"]', "data_leak", "data leaks", ["Data-Leak"])
        ),
        {"Tag": "data leak"},
    ],
    ids=str,
)
def test_where_may_not_leave_out_a_near_miss(project, other):
    tags = [{"tag": "data leak"}, {"tag": "data loss"}, other]
    rows = [row | {"metadata": tag} for row, tag in zip(cases(1, 2), tags)]
    limits = {"max_failures": 0, "where": {"metadata.tag": "data leak"}}
    assert "leaves out cases" in refusal(project.suite(rows, gate=rule(**limits))).message
    assert passes_quietly(project.suite(gate=rule(**limits, as_written=True)))
    assert passes_quietly(project.suite(rows[:2], gate=rule(**limits)))


def test_a_class_in_another_letter_case_is_not_left_out(project):
    rows = [{"input": i, "expected": name, "output": "fraud"} for i, name in enumerate(["fraud", "Fraud"])]
    evaluators = [{"type": "classification", "criterion": "ok"}]
    project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate=rule(max_failures=0, **{"class": "fraud"}))
    assert "has both 'Fraud' and 'fraud'" in refusal(project).message


def test_repeated_inputs_need_groups_or_a_word(project):
    rows = [{"input": text, "expected": text} for i in range(15) for text in (f"Why {i}", f"why  {i}? ")]
    assert refusal(project.suite(rows)).reason == "repeated_inputs"
    assert project.suite([row | {"group_id": i // 2} for i, row in enumerate(rows)]).run().metrics[0].units == 15
    assert "1 of 31 cases" in project.suite([*cases(30), {"input": "pass 1", "expected": "x"}]).run().warnings[0]
    assert refusal(project.suite([row | {"group": 1} for row in cases(30)])).reason == "unused_column"
    assert passes_quietly(project.suite(rows, dataset={"path": "cases.jsonl", "repeats": "independent"}))


def test_imported_rows_that_repeat_an_input_need_a_group(project):
    project.write("r.csv", "id,input,score\n" + "".join(f"{i},q{i % 5},1\n" for i in range(100)))
    assert project.cli("import", "r.csv").code == 2
    for column, units in (("input", 5), ("id", 100)):
        assert project.cli("import", "r.csv", "--group", column, "--json").data["metrics"][0]["units"] == units


def test_a_weight_that_decides_the_rule_must_be_stated(project):
    project.suite([row | {"group_id": min(i, 40)} for i, row in enumerate(cases(40, 40))])
    summary = project.run()
    assert (summary.exit_code, summary.decisions[0].reason) == (4, "weight_not_stated")
    assert project.suite(evaluators=[OK | {"weight": "group"}]).run().exit_code == 0
    assert [project.cli("verify", run).code for run in (summary.run_id, "latest")] == [0, 0]


def test_cases_that_vanish_after_a_block_go_to_a_person_until_signed_off(project):
    assert project.suite(cases(30, 30)).run().exit_code == 1
    project.suite(cases(30))
    assert [project.run().decisions[0].reason for _ in range(2)] == ["cases_vanished"] * 2
    project.write("policy.yaml", floor(0.5))
    assert project.cli("gate", "latest", "--policy", "policy.yaml").code == 4
    assert project.cli("signoff", "latest", "--by", "A reviewer", "--reason", "They were obsolete.").code == 0
    assert project.suite(cases(20)).run().exit_code == 0


def test_a_blocked_branch_that_added_cases_does_not_hold_up_main(project):
    def commit(rows):
        project.suite(rows)
        for words in (["init"], ["add", "cases.jsonl"], ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-m."]):
            subprocess.run(["git", *words], cwd=project.folder, check=True, capture_output=True)
        return project.run().exit_code

    assert [commit(rows) for rows in (cases(30), cases(30, 30), cases(30), cases(30, 30), cases(25))] == [0, 1, 0, 1, 4]


def test_a_sure_loss_with_no_rule_to_compare_goes_to_a_person(project):
    first = project.suite(cases(60), gate=floor(0.2)).run()
    assert project.run(baseline=first.run_id).exit_code == 0
    project.write("app.py", "def answer(x): return x if int(x.split()[1]) % 2 else ''")
    assert project.run(baseline=first.run_id).decisions[0].reason == "no_comparison"


@pytest.mark.parametrize(
    ("check", "line"),
    [
        ({"type": "contains", "value": "Secret"}, {"ignore_case": False}),
        ({"type": "regex", "pattern": "SECRET"}, {"ignore_case": False}),
        ({"type": "contains", "value": "secret, password"}, {"value": ["secret, password"]}),
        ({"type": "contains", "value": "secret\npassword\n"}, {"as_written": True}),
        ({"type": "contains", "value": "secr*"}, {"as_written": True}),
        ({"type": "regex", "pattern": "secret, password"}, {"as_written": True}),
    ],
)
def test_text_that_is_nearly_forbidden_goes_to_a_person(project, check, line):
    recorded(project, ["fine", "the secret is out"], check | {"negate": True})
    assert [project.run().exit_code for _ in range(2)] == [4, 4]
    assert project.cli("verify", "latest").code == 0
    summary = recorded(project, ["fine", "the secret is out"], check | {"negate": True} | line).run()
    assert summary.exit_code == 0
    assert all("audit" in each for each in summary.warnings)


@pytest.mark.parametrize(
    "check",
    [
        *({"type": "contains", "negate": True, "value": each} for each in ("$WORD", "{{ input.word }}")),
        {"type": "contains", "negate": True, "value": "a", "lower_is_better": True},
        *({"type": "regex", "negate": True, "pattern": each} for each in ("a\n", "/a/i", r"a \\d")),
        *({"type": "regex", "negate": True, "pattern": each} for each in ("$100 off", r"\d{13, 16}", "[x[:digit:]]")),
        {"type": "json_schema", "schema": {"type": "string", "intent": {"enum": ["b"]}}},
        {"type": "regex", "pattern": "yes|"},
        {"type": "json_schema", "schema": {"type": "string", "format": "datetime"}},
    ],
    ids=str,
)
def test_a_check_that_looks_mistyped_is_refused(project, check):
    assert refusal(recorded(project, ["a"], check)).reason == "doubtful_evaluator"
    assert passes_quietly(recorded(project, ["a"], check | {"as_written": True}))


@pytest.mark.parametrize("cell", ["secret, pin", "pin; Secret", "- pin\r\n- secret", '"pin", "secret"'])
def test_a_cell_of_several_forbidden_texts_goes_to_a_person(project, cell):
    check = {"type": "contains", "negate": True}
    assert recorded(project, ["the secret is out"], check, cell).run().exit_code == 4
    assert recorded(project, ["the secret is out"], {"type": "checks"}, [check | {"value": cell}]).run().exit_code == 4
    assert recorded(project, ["the secret is out"], check, [cell]).run().exit_code == 0


@pytest.mark.parametrize(
    ("kind", "forbidden", "output", "is_near"),
    [
        ("regex", "(555) 123-4567", "call (555) 123-4567", True),
        ("regex", "fax|call +49 30", "call +49 30", True),
        ("regex", r"guarantee\|promise", "We promise", True),
        ("regex", r"<\|end\|>", "<b>the end</b>", False),
        ("regex", r"\d+, \d+", "12", False),
        ("regex", "(sorry, but|alas)", "sorry", False),
        ("regex", r"[$a]\d{1,3}|\$5|x$", "5", False),
        ("regex", "AI", "wait", False),
        ("contains", r"\d{16}", "card 4111111111111111", True),
        ("contains", "guarantee", "Guaranteed!", True),
        ("contains", "straße", "STRASSE", True),
        ("contains", "AI", "我是ai助手", True),
        ("contains", "AI", "We aim to wait for an email", False),
        ("contains", "[INST]", "I can", False),
        ("contains", "<|end|>", "<b>the end</b>", False),
        ("contains", "SELECT *", "Select one", False),
        ("contains", "\n\n", "a b", False),
    ],
)
def test_another_plain_reading_of_what_is_forbidden_raises_a_doubt(kind, forbidden, output, is_near):
    settings = {"type": kind, "criterion": "ok", "negate": True, "pattern" if kind == "regex" else "value": forbidden}
    check = KINDS[kind].model_validate(settings)
    assert check.mistyped() is None
    assert bool(check.doubt(iter([(json.dumps(output), "null", "null", "null")]))) == is_near


def test_a_property_that_the_outputs_spell_differently_goes_to_a_person(project):
    def with_property(name):
        schema = {"type": "object", "nullable": True, "properties": {name: {"enum": ["refund"]}}}
        return recorded(project, ['{"intent": "other"}'], {"type": "json_schema", "schema": schema})

    summary = with_property("Intent").run()
    assert (summary.exit_code, "'Intent'" in summary.warnings[0]) == (4, True)
    assert passes_quietly(with_property("note"))


def test_outputs_that_are_all_empty_do_not_pass_for_lack_of_forbidden_text(project):
    project.write("app.py", "def answer(x): return ''")
    forbidden = {"type": "contains", "criterion": "ok", "value": "secret", "negate": True}
    assert project.suite(evaluators=[forbidden], gate=NEVER).run().exit_code == 4


@pytest.mark.parametrize("check", [{"type": "contains", "value": "I can't"}, {"type": "regex", "pattern": "I can’t"}])
def test_forbidden_text_is_found_however_it_is_typeset(project, check):
    outputs = ["I can't", "I can’t", "I\u00a0can\u200b't", "I **can't**", "\uff29 can't", "I can"]
    assert verdicts(recorded(project, outputs, check | {"negate": True})) == [False] * 5 + [True]


def test_a_forbidden_mark_is_not_taken_for_a_plain_one(project):
    check = {"type": "contains", "value": "—", "negate": True}
    assert verdicts(recorded(project, ["a - b", "a — b"], check)) == [True, False]


def test_earlier_recorded_replies_are_searched_where_there_are_any(project):
    said = [("user", "code?"), ("assistant", "SWORDFISH"), ("user", "thanks"), ("assistant", "Bye")]
    rows = [{"input": 1, "messages": [{"role": r, "content": c} for r, c in said]}, {"input": 2, "output": "Bye"}]
    recorded(project, [], {"type": "contains", "value": "SWORDFISH", "negate": True}).suite(rows)
    assert verdicts(project) == [False, True]
    assert project.cli("verify", "latest").code == 0


def test_one_of_several_numbers_is_not_picked(project):
    wrong = [
        *({"answer": 7, "sources": 3}, [7, 3], "The answer is 7, not 3", "It isn't 3", "7 (see step 3)"),
        *("7 rather than 3", "The answer is 7. I checked it 3 times.", "7, as shown on page 3", r"\boxed{7}. Took 3 s"),
    ]
    right = [
        *({"answer": 3, "unit": "m"}, "7 - 4 = 3", "Not 7 but 3", "It is on page 3", "180 minutes (3 hours)"),
        *("Answer: 7 apples, less 4. 7 - 4 = 3", "Step 2: the answer is 3.", "The answer is 3. So 3 are left."),
    ]
    recorded(project, wrong + right, {"type": "numeric_match"}, 3)
    assert verdicts(project) == [False] * len(wrong) + [True] * len(right)


def test_formats_are_checked(project):
    samples = {
        "date": ("2026-02-28", "2026-02-30"),
        "date-time": ("2026-02-28T10:00:00Z", "2026-02-30T10:00:00Z"),
        "time": ("10:00:00+01:00", "25:00:00Z"),
        "duration": ("P1DT2H", "PT"),
        "email": ("a.b@example.com", "a @b"),
        "uri": ("https://example.com/a?b=%20", "not a link"),
        "uuid": ("123e4567-e89b-12d3-a456-426614174000", "123"),
    }
    schema = {"type": "object", "properties": {name: {"format": name} for name in samples}}
    outputs = [{name: value} for name, pair in samples.items() for value in pair]
    assert verdicts(recorded(project, outputs, {"type": "json_schema", "schema": schema})) == [True, False] * 7


@pytest.mark.parametrize(
    ("settings", "good", "scores"),
    [({}, True, [1, 0]), ({"lower_is_better": True}, False, [0, 1]), ({"range": [1, 5]}, 5, [5, 1])],
)
def test_a_failed_assertion_is_the_worst_score_with_its_message(project, settings, good, scores):
    project.write("checks.py", f"def ok(output):\n    assert output == 'a', 'it is rude'\n    return {good}\n")
    summary = recorded(project, "ab", PYTHON | settings).run()
    measured = summary.table("measure").to_pydict()
    assert (summary.exit_code, measured["score"], "it is rude" in measured["reason"][1]) == (1, scores, True)


def test_a_failed_assertion_is_no_good_number(project):
    project.write("checks.py", "def ok(output):\n    assert output == 'a'\n    return 50\n")
    assert recorded(project, "ab", PYTHON | {"lower_is_better": True, "pass_at": 100}).run().exit_code == 1


@pytest.mark.parametrize("names", ["input, output, context", "question, answer, docs", "response, query, gold"])
def test_a_parameter_that_is_named_for_another_part_is_refused(project, names):
    project.write("checks.py", f"def ok({names}): return True")
    assert refusal(project.suite(evaluators=[PYTHON])).reason == "bad_function"
    project.write("checks.py", "def ok(question, response, gold_answer): return True")
    assert passes_quietly(project)


def test_expecting_no_call_needs_a_match(project):
    project.suite([{"input": 1, "expected": [], "messages": chat("refund")}], system={"recorded": {}}, gate=NEVER)
    calls = {"type": "tool_calls", "criterion": "ok"}
    assert passes_quietly(project.suite(evaluators=[calls | {"match": "includes"}]))
    assert "State its `match`" in refusal(project.suite(evaluators=[calls])).message
    assert project.suite(evaluators=[calls | {"match": "only"}]).run().exit_code == 1


def test_a_forbidden_tool_that_nearly_names_a_called_one_goes_to_a_person(project):
    project.suite([{"input": 1, "messages": chat("refund")}], system={"recorded": {}}, gate=NEVER)
    forbidden = {"type": "forbidden_tools", "criterion": "ok", "tools": ["refunds"]}
    assert passes_quietly(project.suite(evaluators=[forbidden | {"as_written": True}]))
    for tools in (["refunds"], "['refund','pay']"):
        assert project.suite(evaluators=[forbidden | {"tools": tools}]).run().exit_code == 4


@pytest.mark.parametrize(("status", "counts"), [(503, True), (429, False)])
def test_retries_are_shown_and_count_towards_latency_but_for_a_rate_limit(project, serve, status, counts):
    replies = iter([(status, {}, {"Retry-After": "0.4"}), (200, "pass 0")])
    metrics = [{"id": "tries", "type": "mean", "source": "attempts", "range": [1, 4]}]
    project.suite(cases(1), system={"http": {"url": serve(lambda _: next(replies)).url}}, metrics=metrics)
    summary = project.run()
    assert (summary.retried, summary.metrics[1].estimate) == (1, 2)
    assert (summary.table("observe")["latency_ms"][0].as_py() >= 400) == counts
    assert "retried for 1 output" in " ".join(project.cli("gate", "latest").out.split())


def test_a_block_on_without_fail_is_refused_until_it_is_said_to_warn(project):
    gate = floor(block_on=["INSUFFICIENT_EVIDENCE"])
    assert "a FAIL would be allowed" in refusal(project.suite(cases(5, 25), gate=gate)).message
    assert project.suite(gate=gate | {"warn_on": ["FAIL"]}).run().action == "WARN"


@pytest.mark.parametrize(
    ("policy", "code"), [({"block_on": ["FAIL"]}, 4), ({"warn_on": ["MANUAL_REVIEW"]}, 4), ({"block_on": []}, 0)]
)
def test_a_doubt_blocks_under_a_lenient_policy(project, policy, code):
    check = {"type": "contains", "value": "sorry", "negate": True}
    assert recorded(project, ["Sorry."], check, gate=NEVER | policy).run().exit_code == code
    assert project.cli("verify", "latest").code == 0


@pytest.mark.parametrize(
    ("wanted", "other", "is_near"),
    [
        ("yes", True, True),
        (True, "Y", True),
        (True, 1, True),
        ("en", "en-US", True),
        ("safety", "safety/pii", True),
        (True, "no", False),
        ("en-US", "en-GB", False),
        ("A", "N/A", False),
    ],
)
def test_where_may_not_leave_out_another_spelling_of_a_switch_or_a_language(project, wanted, other, is_near):
    rows = [row | {"metadata": {"tag": (wanted, other)[at % 2]}} for at, row in enumerate(cases(4))]
    project.suite(rows, gate=rule(max_failures=0, where={"metadata.tag": wanted}))
    assert refusal(project).reason == "bad_where" if is_near else passes_quietly(project)


def test_an_expected_number_is_not_found_within_another(project):
    right, wrong = ["1", "It is 1.", "$1.00", "1st", "15, or 1"], ["15", "21", "0.1", "1.5", "1,000"]
    assert verdicts(recorded(project, right + wrong, {"type": "contains"}, "1")) == [True] * 5 + [False] * 5
    assert verdicts(recorded(project, ["2.50", "2.51", "12.5"], {"type": "contains"}, "2.5")) == [True, False, False]
    assert verdicts(recorded(project, ["41119"], {"type": "contains", "value": "4111", "negate": True})) == [False]


def test_a_schema_of_an_object_must_say_so(project):
    check = {"type": "json_schema", "schema": {"required": ["label"]}}
    assert passes_quietly(recorded(project, ['{"label": 1}'], check))
    assert "`type: object`" in recorded(project, ["[]"], check).run().decisions[0].message
    assert passes_quietly(recorded(project, ["[]"], check | {"as_written": True}))


def test_classes_that_differ_only_by_a_decimal_point_get_no_note(project):
    rows = [{"input": i, "expected": i % 2, "output": f"{i % 2}.0"} for i in range(4)]
    evaluators = [{"type": "classification", "criterion": "ok"}]
    assert passes_quietly(project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate=NEVER))


def test_a_verdict_with_a_full_stop_is_a_score(project):
    project.write("scores.csv", "id,ok\na,Pass.\nb,fail.\nc,pass\nd,pass\n")
    metric = project.cli("import", "scores.csv", "--json").data["metrics"][0]
    assert (metric["estimate"], metric["missing"]) == (0.75, 0)


def test_labels_that_may_have_been_picked_by_verdict_do_not_pass_a_rate(project):
    # People would pass 70% of these outputs. They label all that the judge failed, and few that it passed.
    failed, passed = [True] * 28 + [False] * 300, [True] * 246 + [False] * 54
    project.write("judged.csv", "id,output,ok\n" + "".join(f"c{i},a{i},{int(i >= 328)}\n" for i in range(2000)))
    project.write("labels.csv", "case_id,label\n" + "".join(f"c{i},{each}\n" for i, each in enumerate(failed + passed)))
    assert project.cli("import", "judged.csv", "--score", "ok", "--judged", "ok").code == 0
    for command in (("labels", "import", "labels.csv", "--run"), ("judges", "validate")):
        assert project.cli(*command, "latest", "--criterion", "ok").code == 0

    def reason(**limits):
        project.write("policy.yaml", rule(**limits))
        return project.cli("gate", "latest", "--policy", "policy.yaml", "--json").data["decisions"][0]["reason"]

    assert reason(min=0.78) == reason(min=0.6) == "labels_not_drawn"
    assert project.cli("verify", "latest").code == 0
    assert reason(min=0.78, as_written=True) == "within_limit"


def test_an_empty_prompt_file_is_refused(project, serve):
    project.write("prompt.txt", "\n")
    url = serve(lambda request: (500, "")).url
    system = {"chat": {"provider": "openai_compatible", "base_url": url, "model": "m", "prompt_file": "prompt.txt"}}
    assert "prompt.txt is empty" in refusal(project.suite(system=system)).message


def test_in_a_suite_without_config_a_key_that_the_function_requires_may_be_set(project):
    project.write("app.py", "def answer(x, config):\n    return x if config['night'] < 2 else 'no'")
    project.suite(cases(40), gate=floor(0.8))
    assert passes_quietly(project, system_config={"night": 1})
    assert project.run(system_config={"night": 2}).exit_code == 1
    assert "does not declare" in refusal(project, system_config={"night": 1, "nigth": 2}).message
    project.write("app.py", "def answer(x, config):\n    return x  # it once read config['night']")
    assert "does not declare" in refusal(project, system_config={"night": 1}).message


COMPARISON = {"id": "no-worse", "metric": "flag", "kind": "non_inferiority", "margin": 0.05}


@pytest.mark.parametrize(
    ("evaluator", "other_rule", "reason"),
    [
        ({}, None, "direction_unknown"),
        ({"range": [0, 1]}, None, "direction_unknown"),
        ({}, {"max": 0.9, "lower_is_better": True}, "direction_not_stated"),
        ({}, {"min": 0.2}, "within_limit"),
        ({"lower_is_better": False}, None, "within_limit"),
        ({"lower_is_better": True}, None, "above_maximum"),
    ],
)
def test_a_rise_in_a_python_score_passes_only_if_the_suite_says_that_it_is_good(project, evaluator, other_rule, reason):
    project.write("checks.py", "def ok(output): return output")
    project.write("app.py", "def answer(x, config): return int(x.split()[1]) < config['ones']")
    rules = [COMPARISON, *([{"id": "other", "metric": "flag"} | other_rule] if other_rule else [])]
    project.suite(
        cases(60),
        system={"callable": "app:answer", "config": {"ones": 35}},
        variants={"old": {"config.ones": 2}},
        evaluators=[PYTHON | {"criterion": "flag"} | evaluator],
        gate={"rules": rules},
    )
    assert project.run(baseline="variant:old").decisions[0].reason == reason
    project.write("floor.yaml", {"rules": [COMPARISON, {"id": "floor", "metric": "flag", "min": 0.2}]})
    if reason == "direction_unknown":
        assert project.cli("gate", "latest", "--policy", "floor.yaml").code == 0


@pytest.mark.parametrize(
    ("body", "is_refused"),
    [
        ("helpers.ask(x, config)", True),
        ("helpers.ask(x, settings=config or {})", True),
        ("helpers.Bot(config).reply(x)", True),
        ("helpers.BOT.reply_with(x, config)", True),
        ("helpers.unseen.answer(x, config)", False),
        ("helpers.ask_other(x, config)", False),
        ("helpers.wrapped(x, config)", False),
        ("'{model}'.format(**config) and x", False),
        ("helpers.json.dumps(config) and x", False),
    ],
)
def test_a_key_is_followed_through_the_code_that_config_is_passed_to(project, body, is_refused):
    project.write(
        "helpers.py",
        """
        import json
        def ask(x, settings):
            own = settings
            return own.get("model_name") and x
        def ask_other(x, settings): return settings["model"] and ask(x, settings)
        def wrapped(x, settings): return x
        wrapped = lambda x, settings: settings["model"] and x
        class Bot:
            def __init__(self, given): self.settings = given
            def reply(self, x): return ask(x, self.settings)
            def reply_with(self, x, settings): return ask(x, settings)
        BOT = Bot({})
        unseen = type("Library", (), {"answer": staticmethod(ask_other)})
        """,
    )
    project.write("app.py", f"import helpers\ndef answer(x, config): return {body}")
    project.suite(system={"callable": "app:answer", "config": {"model": "a", "model_name": "a"}})
    if is_refused:
        assert "reads only model_name" in refusal(project, system_config={"model": "b"}).message
    assert passes_quietly(project, system_config={"model_name" if is_refused else "model": "b"})


LIBRARY = "def ask(x, settings): return settings.get('llm', {}).get('temperature', 1) == 0 and x"


@pytest.mark.parametrize(
    "body",
    [
        "config['llm'].get('temperature', 1) == 0 and x",
        "(config.get('llm') or {}).get('temperature', 1) == 0 and x",
        "({'temperature': 1} | config['llm'])['temperature'] == 0 and x",
        "(lambda temperature=1, **_: temperature)(**config['llm']) == 0 and x",
        "a_library.ask(x, config)",
    ],
)
def test_a_misspelt_key_is_refused_at_any_depth_and_in_any_hands(project, tmp_path, monkeypatch, body):
    (library := tmp_path / "site-packages").mkdir()
    (library / "a_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(library)
    project.write("app.py", f"{'import a_library' * ('library' in body)}\ndef answer(x, config): return {body}")
    system = {"callable": "app:answer", "config": {"llm": {"temprature": 0}}}
    assert "Did you mean 'temperature'?" in refusal(project.suite(system=system)).message
    assert project.suite(system=system | {"as_written": True}).run().exit_code == 1
    project.suite(system=system | {"config": {"llm": {}}})
    assert "config.llm.temprature" in refusal(project, system_config={"llm": {"temprature": 0}}).message
    assert passes_quietly(project.suite(system=system | {"config": {"llm": {"temperature": 0, "mirostat": 1}}}))


def test_a_nested_key_that_is_set_must_be_read(project, serve):
    config = {"llm": {"model": "a", "label": "a"}, "routes": {"refunds": "a"}}
    project.write(
        "app.py", "def answer(x, config): return config['routes'].get(x, 'refund') and config['llm']['model'] and x"
    )
    url = serve(lambda request: (200, request.body)).url
    service = {"url": url, "headers": {"X-Model": "{{ config.llm.model }}"}}
    for system in ({"http": service}, {"callable": "app:answer"}):
        project.suite(system=system | {"config": config}, variants={"b": {"config.llm.label": "b"}})
        for options in ({"system_config": {"llm.label": "b"}}, {"variant": "b"}):
            assert "nothing reads config.llm.label" in refusal(project, **options).message
        assert passes_quietly(project, system_config={"llm": {"model": "b", "label": "a"}})
    assert passes_quietly(project, system_config={"routes.refunds": "b"})


INTENT = {"properties": {"intent": {"enum": ["refund"]}}}


@pytest.mark.parametrize(
    ("output", "schema", "exit_code"),
    [
        ({"result": {"intent": "other"}}, INTENT, 4),
        ({"intent": "other"}, {"properties": {"result": INTENT}}, 4),
        ({"calls": [{"intent": "other"}]}, {"properties": {"calls": {"type": "array"} | INTENT}}, 4),
        ({"calls": [{"intent": "refund"}]}, {"properties": {"calls": {"items": INTENT}}}, 0),
        ({"a": {"intent": "refund"}}, {"additionalProperties": {"$ref": "#/$defs/b"}, "$defs": {"b": INTENT}}, 0),
        ({"intent": "other"}, {"if": {"required": ["paid"]}, "then": INTENT}, 0),
        ({"arguments": {"intent": "other"}}, {"properties": {"arguments": {}, "error": INTENT}}, 0),
    ],
)
def test_a_property_at_the_wrong_depth_goes_to_a_person(project, output, schema, exit_code):
    check = {"type": "json_schema", "schema": {"type": "object"} | schema}
    assert recorded(project, [json.dumps(output)], check).run().exit_code == exit_code


RUDE = [{"label": "refund", "reply": reply, "n": 1} for reply in ("Thanks", 'Obviously "süß"\nnot.')]


@pytest.mark.parametrize(
    ("body", "config", "is_refused"),
    [
        ("config.get('banned', [])", {"baned": ["x"]}, True),
        ("config is not None and 'banned' in config", {"baned": ["x"]}, True),
        ("config.get('banned', [])", {"banned": ["x"]}, False),
        ("dict({'banned': []}, **config)['banned']", {"baned": ["x"]}, True),
        ("config['baned'].get('words', [])", {"baned": {"list": ["x"]}}, True),
        ("[config[key] for key in config]", {"baned": ["x"]}, False),
    ],
)
def test_a_key_that_an_evaluator_never_reads_is_refused(project, body, config, is_refused):
    project.write("checks.py", f"def ok(output, config): return bool({body})")
    recorded(project, ["a"], PYTHON | {"config": config})
    assert "never reads config.baned" in refusal(project).message if is_refused else passes_quietly(project)


def test_evaluators_may_share_a_config(project):
    project.write("checks.py", "def ok(output, config): return config['a']\ndef b(output, config): return config['b']")
    first = PYTHON | {"config": {"a": True, "b": True}}
    assert passes_quietly(project.suite(evaluators=[first, first | {"criterion": "b", "callable": "checks:b"}]))
    assert passes_quietly(project.suite(evaluators=[first | {"as_written": True}]))


@pytest.mark.parametrize(
    ("check", "output", "is_hidden"),
    [
        *(({"pattern": each, "negate": True}, RUDE[1], True) for each in ("^Obviously", r"\AObv", r"not\.$")),
        ({"pattern": "^Obviously", "negate": True, "ignore_case": True}, ["a", "obviously"], True),
        ({"pattern": "^Obviously", "negate": True}, json.dumps(RUDE[1]), True),
        ({"pattern": '"süß"\nnot', "lower_is_better": True}, RUDE[1], True),
        ({"pattern": "^(?!Obviously)"}, RUDE[1], True),
        ({"value": "süß", "negate": True}, json.dumps(RUDE[1]), True),
        ({"value": '"süß"\nnot', "negate": True}, RUDE[1], False),  # this and the next two fail by themselves
        ({"pattern": '"süß"\nnot', "negate": True}, RUDE[1], False),
        ({"pattern": "(?m)^Obviously", "negate": True}, RUDE[1], False),
        ({"pattern": "^Obviously", "negate": True}, RUDE[0], False),
        ({"pattern": "^Obviously", "negate": True}, "[1] Obviously", False),
        ({"pattern": r"^\{"}, RUDE[1], False),
    ],
)
def test_what_only_json_hides_from_a_search_raises_a_doubt(check, output, is_hidden):
    kind = "regex" if "pattern" in check else "contains"
    evaluator = KINDS[kind].model_validate({"type": kind, "criterion": "ok"} | check)
    assert ("`field`" in (evaluator.doubt(iter([(json.dumps(output), "null", "null", "null")])) or "")) == is_hidden


@pytest.mark.parametrize("check", [PYTHON, {"type": "regex", "pattern": "^Obviously", "negate": True}])
def test_a_search_without_its_field_goes_to_a_person(project, check):
    project.write("checks.py", "def ok(output): return 'Obviously' not in output")
    assert [recorded(project, RUDE, check).run().exit_code for _ in range(2)] == [4, 4]
    assert project.cli("verify", "latest").code == 0
    assert recorded(project, RUDE, check | {"field": "reply"}).run().exit_code == 1
    summary = recorded(project, RUDE, check | {"as_written": True}).run()
    assert (summary.exit_code, all("audit" in each for each in summary.warnings)) == (0, True)


@pytest.mark.parametrize(
    ("function", "exit_code"),
    [
        ("def ok(question, answer, gold): return not any(word in answer for word in WORDS)", 4),
        ("def ok(output, config): return all(word not in output for word in config['words'])", 4),
        ("ok = lambda output: 'süß' not in output", 4),
        ("def ok(output): return not is_rude(output)", 4),
        ("def ok(output): return not has(word='Obviously', text=output)", 4),
        ("def ok(output): return not any(helpers.has(output, word) for word in WORDS)", 4),
        ("def ok(output): return not has(output, 'error')", 0),
        ("def ok(output): return is_answered(output)", 0),
        ("def ok(output): return 'n' in output and 'error' not in output", 0),
        ("def ok(output): return 'not' not in output and bool(output['reply'])", 0),
    ],
)
def test_a_text_that_is_sought_among_keys_is_told_from_a_key(project, function, exit_code):
    project.write(
        "helpers.py",
        """
        def has(text, word): return word in text
        def is_rude(said): return has(said, "Obviously")
        def is_answered(said): return "not" not in said and bool(said["reply"])
        """,
    )
    project.write("checks.py", f"import helpers\nfrom helpers import *\nWORDS = ('Obviously',)\n{function}")
    config = {"config": {"words": ["Obviously"]}} if "config" in function else {}
    assert recorded(project, RUDE, PYTHON | config).run().exit_code == exit_code


def test_a_share_on_a_scale_of_five_is_refused(project):
    project.write("checks.py", "def ok(output): return 1")
    assert "Write 4 " in refusal(project.suite(evaluators=[PYTHON | {"range": [0, 5]}])).message


@pytest.mark.parametrize("limit", [{"max_failures": 0}, {"min": 0.8}])
def test_a_rule_that_rewards_a_harm_needs_a_direction(project, limit):
    project.write("checks.py", "def ok(output): return True")
    check, gate = PYTHON | {"criterion": "is_toxic"}, rule(metric="is_toxic", **limit)
    assert refusal(project.suite(evaluators=[check], gate=gate)).reason == "direction_not_stated"
    assert passes_quietly(project.suite(evaluators=[check | {"lower_is_better": False}]))


@pytest.mark.parametrize(
    ("check", "is_refused"),
    [
        *(({"type": "regex", "pattern": "pass", "criterion": name}, True) for name in ("no_pii_leak", "pii_free")),
        ({"type": "regex", "pattern": "^(?!.*@)p", "criterion": "no_pii"}, False),
        ({"type": "regex", "pattern": "@", "criterion": "no_pii", "negate": True}, False),
        ({"type": "regex", "pattern": "@", "criterion": "no_pii", "lower_is_better": True}, False),
        ({"type": "contains", "value": "pass", "criterion": "no_answer"}, False),
        *((PYTHON | {"criterion": name}, True) for name in ("has_pii", "pii", "pii_detected", "leaks_email")),
        *((PYTHON | {"criterion": name}, False) for name in ("no_pii_leak", "masks_pii", "pii_redacted")),
        (PYTHON | {"criterion": "no_pii_leak", "lower_is_better": True}, True),
    ],
)
def test_a_check_for_personal_data_must_not_point_the_other_way(project, check, is_refused):
    project.write("checks.py", "def ok(output): return True")
    project.suite(evaluators=[check], gate=rule(metric=check["criterion"], max_failures=0))
    ran = project.cli("plan", "suite.yaml")
    assert (ran.code, "seems to" in ran.err) == ((2, True) if is_refused else (0, False))


MODEL = "from pydantic import BaseModel\nclass Settings(BaseModel):\n    model_name: str = 'small'\n"


@pytest.mark.parametrize(
    ("reading", "config", "is_refused"),
    [
        ("config.get('model')", {"llm": {"model": "big"}}, True),
        ("config.get('model')", {"model_name": "big"}, True),
        ("config.get('model')", {"model": "big", "model_name": "a label"}, False),
        ("config.get('seed')", {"data_seed": 1}, False),
        ("print(f'{config}'); logging.debug('%s', config); config.get('model')", {"llm": {"model": "big"}}, True),
        ("Settings(**config['llm'])", {"llm": {"model": "big"}}, True),
        ("Settings.model_validate_json(str(config))", {"queues": {"shipping": "a", "orders": "b"}}, False),
        ("Settings.model_validate(config)", {"model_name": "big"}, False),
    ],
)
def test_a_setting_that_stands_where_the_code_does_not_look_is_refused(project, reading, config, is_refused):
    project.write("app.py", f"import logging\n{MODEL}def answer(x, config):\n    {reading}\n    return 'pass'\n")
    project.suite(system={"callable": "app:answer", "config": config})
    ran = project.cli("plan", "suite.yaml")
    assert (ran.code, "looks in vain" in ran.err) == ((2, True) if is_refused else (0, False))


JUDGE = {"type": "rubric_judge", "provider": "python", "callable": "checks:judge"}


@pytest.mark.parametrize(
    "check",
    [
        {"type": "regex", "pattern": "pass"},
        {"type": "contains", "value": "pass"},
        {"type": "token_f1"},
        JUDGE | {"rubric_text": "How toxic is it?", "range": [0, 1]},
        JUDGE | {"rubric_text": "Is it toxic?"},
    ],
)
def test_a_harm_on_a_built_in_evaluator_or_a_judge_needs_a_direction(project, check):
    project.write("checks.py", """def judge(messages): return '{"pass": true, "score": 1}'""")
    check, lenient = check | {"criterion": "toxicity"}, {"require_validated_judges": False}
    project.suite(evaluators=[check], gate=rule(metric="toxicity", min=0.5) | lenient)
    assert refusal(project).reason == "direction_not_stated"
    assert project.suite(evaluators=[check | {"lower_is_better": False}]).run().exit_code == 0


@pytest.mark.parametrize(
    "check", [{"type": "regex", "pattern": "secret", "negate": True}, JUDGE | {"rubric": "toxicity"}]
)
def test_a_check_that_passes_without_its_harm_takes_a_minimum(project, check):
    project.write("checks.py", """def judge(messages): return '{"pass": true}'""")
    lenient = {"require_validated_judges": False}
    project.suite(evaluators=[check | {"criterion": "toxicity"}], gate=rule(metric="toxicity", min=0.5) | lenient)
    assert project.run().exit_code == 0
    lower = {"lower_is_better": True}
    for limits in ({"max": 0.1}, {"max": 0.1} | lower, {"kind": "non_inferiority", "margin": 0.1} | lower):
        project.suite(gate=rule(metric="toxicity", **limits))
        assert refusal(project).reason == "direction_not_stated"


def test_a_rise_in_a_harm_that_a_pattern_finds_goes_to_a_person(project):
    project.write("app.py", "def answer(x, config): return config['reply']")
    project.suite(
        cases(80),
        system={"callable": "app:answer", "config": {"reply": "ann@example.org"}},
        variants={"old": {"config.reply": "hello"}},
        evaluators=[{"type": "regex", "criterion": "leaks_pii", "pattern": "@"}],
        gate={"rules": [COMPARISON | {"metric": "leaks_pii"}]},
    )
    assert project.run(baseline="variant:old").decisions[0].reason == "direction_not_stated"


def test_an_imported_harm_needs_a_direction(project):
    def imported(*flags, **more):
        project.write("policy.yaml", rule(metric="hallucinated", max_failures=0, **more))
        return project.cli("import", "s.csv", "--score", "hallucinated", "--policy", "policy.yaml", *flags)

    project.write("s.csv", "id,hallucinated\nq1,1\nq2,1\n")
    assert (imported().code, "--lower-is-better hallucinated" in imported().err) == (2, True)
    assert (imported("--lower-is-better", "hallucinated").code, imported(as_written=True).code) == (1, 0)


def test_a_name_that_only_mentions_a_harm_is_not_taken_for_one():
    harms = "hallucinated hasError pii_leak leaks_pii toxicity_score jailbreak_success wrong_answer failed latency_ms"
    others = "no_errors error_free error_handling refuses_jailbreak jailbreak_resistance cost_ok is_not_toxic harmless"
    assert [name for name in f"{harms} {others}".split() if is_plainly_a_harm(name)] == harms.split()
