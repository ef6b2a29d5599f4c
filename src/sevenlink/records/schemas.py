"""Lists the columns of every record, by version. docs/reference/bundle-format.md describes each column.

A record's columns never change once released. A later version may add some at the end, which older files read as nulls.
Prefer a new record to a new column. Every column must also be listed in `_DECLARED`, which says whether it can reveal
the content of cases.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

_text, _int, _float, _bool = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_texts, _time = pa.list_(_text), pa.timestamp("ms", "UTC")


def _columns(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


_SLOT = [("case_id", _text), ("replicate", _int)]
_USAGE = [*_columns(_int, "input_tokens output_tokens"), ("cost", _float), ("made_at", _time), ("run_id", _text)]
NO_USAGE = (None,) * len(_USAGE)
_INTERVAL = [
    *_columns(_float, "estimate lower upper"),
    ("method", _text),
    *_columns(_int, "total eligible observed missing"),
    ("unit", _text),
    ("units", _int),
    *_columns(_float, "per_case observed_lower observed_upper floor ceiling"),
]
_METRIC = [*_columns(_text, "id slice"), *_INTERVAL, *_columns(_text, "refusal note")]

_FIRST_VERSIONS = {
    # Values (input, expected, metadata, recorded, output, stages) are JSON text.
    "cases": _columns(_text, "case_id input expected metadata group_id recorded"),
    # In the order case, replicate.
    "observe": [
        *_SLOT,
        *_columns(_text, "output stages error_kind error"),
        ("attempts", _int),
        ("latency_ms", _float),
        *_USAGE,
    ],
    # A row per observation, where any call gave a transcript. `messages` is JSON, as core/transcript.py describes.
    # `tool_calls` is null where the agent reported none of its messages. The usage is that of a simulated user.
    "transcript": [
        *_SLOT,
        ("messages", _text),
        *_columns(_int, "tool_calls turns user_input_tokens user_output_tokens"),
        ("user_cost", _float),
        ("masked", _bool),
    ],
    # A row per observation, where any case called a model: how many replies the system got, the models that they
    # name, and a digest of each reply's id. A simulated user's calls are left out.
    "model_calls": [*_SLOT, ("calls", _int), *_columns(_texts, "models reply_ids")],
    # In the order criterion, case, replicate, with no gaps. `status` is observed, missing or excluded.
    "measure": [
        *_SLOT,
        *_columns(_text, "criterion status"),
        ("score", _float),
        ("passed", _bool),
        *_columns(_text, "code reason"),
        *_USAGE,
    ],
    "infer": _METRIC,
    # Per source and case of the baseline run, a value for each replicate.
    "baseline": [
        *_columns(_text, "source case_id content"),
        ("eligible", _bool),
        *_columns(pa.list_(_float), "values passed"),
    ],
    "compare": [
        *_METRIC,
        *_columns(_int, "wins losses added removed changed"),
        *_columns(_bool, "lower_is_better evaluator_changed"),
        *_columns(_texts, "improved regressed"),
    ],
    # With `scope: suite` and a baseline. `kind` is broke, fixed or flaky, and `count` the length of that list.
    "case_changes": [
        *_columns(_text, "criterion kind case_id"),
        *_columns(_int, "passes rounds baseline_passes baseline_rounds count"),
    ],
    # `kind` is failure, missing, unstable, slice or assumption.
    "diagnose": [
        *_columns(_text, "kind criterion factor"),
        ("count", _int),
        *_columns(_texts, "case_ids details"),
        ("basis", _text),  # in a diagnosis with an intervention: intervention or observation
    ],
    # `count` of the `of` cases that got worse or failed (`among`) have the pattern, and `in_rest` of the `rest`.
    # `case_id` is the example's. A row without a description has the cases that are in no pattern.
    "patterns": [
        *_columns(_text, "criterion among description"),
        ("is_tested", _bool),
        *_columns(_int, "count of in_rest rest"),
        ("case_ids", _texts),
        *_columns(_text, "case_id input before after"),
    ],
    # Per call of a case in a `revert`, the changes that were put back. `recovered` is null where it was not measured.
    # `arm` is control, search, or one of check and check_control, which are new calls that test what a search found.
    "reverts": [*_columns(_text, "arm case_id"), ("put_back", _texts), ("recovered", _bool)],
    # One row: what a diagnosis changed, and the counts of its run's cases for the criterion.
    "intervention": [*_columns(_text, "run_id kind reranker"), *_columns(_int, "top_k eligible missing")],
    # Per labelled output, what a person said and what the judge said (null where it gave no verdict).
    "validation": [
        *_columns(_text, "criterion case_id group_id content"),
        *_columns(_bool, "label verdict drawn"),
        ("reason", _text),
    ],
    # Per observation of a judge whose outputs people labelled a random sample of. `content` is null where there is
    # nothing to show them. `score` is their grade or, of a pair, this run's share of the win.
    "sample": [*_SLOT, *_columns(_text, "criterion content"), *_columns(_bool, "drawn label"), ("score", _float)],
    # Per observation that people labelled, however it was chosen. `label` is null where they disagree.
    "labelled": [*_SLOT, *_columns(_text, "criterion content"), *_columns(_bool, "label is_newest"), ("score", _float)],
    # Per judge whose validation does not hold for this run. `cause` is changed, other_model, judged_before_change,
    # later_labels or unchecked.
    "lapsed": _columns(_text, "criterion cause"),
    # Per observation of a pairwise judge, what this run's output scored in each order.
    "orders": [*_SLOT, ("criterion", _text), *_columns(_float, "shown_first shown_second")],
    # Per other judge, the outputs that the baseline did not give for their case.
    "new_outputs": _columns(_text, "criterion case_id content"),
    # Per observation, the output that a pairwise judge is shown beside it; null where the baseline has none.
    "baseline_outputs": [*_SLOT, ("output", _text)],
    # In the store, and in no bundle. `content` is the digest of the four values, which are JSON text.
    "labels": [
        *_columns(_text, "content case_id group_id input expected context output"),
        *_columns(_bool, "label drawn"),
        *_columns(_text, "note run_id"),
    ],
    # `measure` is agreement, hit_pass, hit_fail, bias, kappa or, with clusters, per_case_agreement.
    "judges": [
        *_columns(_text, "criterion state measure"),
        *_columns(_float, "estimate lower upper bar"),
        ("method", _text),
        *_columns(_int, "labels missing drawn"),
    ],
    "decide": [
        *_columns(_text, "rule metric slice kind state reason message"),
        *_columns(_float, "min max"),
        *_INTERVAL,
        ("as_judged", _float),
    ],
    "recommend": [("action", _text), ("exit_code", _int), *_columns(_text, "focus rule text")],
}
# Per record, the columns that each later version added: one list for a version.
_ADDED: dict[str, list[list[tuple[str, Any]]]] = {
    "observe": [[("masked", _bool)]],
    "validation": [
        _columns(_float, "label_score verdict_score"),  # of a pair
        [("models", _texts), *_columns(_text, "input expected context output note")],  # texts only of disagreements
    ],
    "labels": [
        [("score", _float), ("scale", pa.list_(_float))],  # a null `label` withdraws its author's earlier one
        [("by", _text), ("settles", _bool)],
    ],
    "decide": [[("assumption", _text)], [("harm", _text)]],
}


class Declared(NamedTuple):
    """Sorts a record's columns into those that hold the content of cases, those that hold ids, and all others.

    Redacted copies, `export`, `expire` and `erase` rely on this list alone to know what to leave out.
    """

    content: tuple[str, ...]  # may hold or quote an input, output, expected value or reason; null when redacted
    ids: tuple[str, ...]  # case or group names and digests of content; stand-ins that compare alike when redacted
    open: tuple[str, ...]  # numbers, and words that are Sevenlink's own or the suite's; unchanged when redacted

    @property
    def is_content(self) -> bool:
        """Return whether the record has any column of case content or ids, which a redacted copy must hide."""
        return bool(self.content or self.ids)


def _declare(content: str = "", ids: str = "", open: str = "") -> Declared:
    return Declared(tuple(content.split()), tuple(ids.split()), tuple(open.split()))


_OPEN_USAGE, _OPEN_INTERVAL, _OPEN_METRIC = (" ".join(dict(columns)) for columns in (_USAGE, _INTERVAL, _METRIC))
_DECLARED = {
    "cases": _declare(content="input expected metadata recorded", ids="case_id group_id"),
    "observe": _declare(
        content="output stages error",
        ids="case_id",
        open=f"replicate error_kind attempts latency_ms masked {_OPEN_USAGE}",
    ),
    "transcript": _declare(
        content="messages",
        ids="case_id",
        open="replicate tool_calls turns user_input_tokens user_output_tokens user_cost masked",
    ),
    "model_calls": _declare(ids="case_id reply_ids", open="replicate calls models"),
    "measure": _declare(
        content="code reason", ids="case_id", open=f"replicate criterion status score passed {_OPEN_USAGE}"
    ),
    "infer": _declare(open=_OPEN_METRIC),
    "baseline": _declare(ids="case_id content", open="source eligible values passed"),
    "compare": _declare(
        ids="improved regressed",
        open=f"{_OPEN_METRIC} wins losses added removed changed lower_is_better evaluator_changed",
    ),
    "case_changes": _declare(ids="case_id", open="criterion kind passes rounds baseline_passes baseline_rounds count"),
    "diagnose": _declare(content="factor details", ids="case_ids", open="kind criterion count basis"),
    "patterns": _declare(
        content="description input before after",
        ids="case_ids case_id",
        open="criterion among is_tested count of in_rest rest",
    ),
    "reverts": _declare(content="put_back", ids="case_id", open="arm recovered"),
    "intervention": _declare(open="run_id kind reranker top_k eligible missing"),
    "validation": _declare(
        content="reason input expected context output note",
        ids="case_id group_id content",
        open="criterion label verdict drawn label_score verdict_score models",
    ),
    "sample": _declare(ids="case_id content", open="replicate criterion drawn label score"),
    "labelled": _declare(ids="case_id content", open="replicate criterion label is_newest score"),
    "lapsed": _declare(open="criterion cause"),
    "orders": _declare(ids="case_id", open="replicate criterion shown_first shown_second"),
    "new_outputs": _declare(ids="case_id content", open="criterion"),
    "baseline_outputs": _declare(content="output", ids="case_id", open="replicate"),
    "labels": _declare(
        content="input expected context output note by",
        ids="content case_id group_id",
        open="label drawn run_id score scale settles",
    ),
    "judges": _declare(open="criterion state measure estimate lower upper bar method labels missing drawn"),
    "decide": _declare(
        content="message",
        open=f"rule metric slice kind state reason min max {_OPEN_INTERVAL} as_judged assumption harm",
    ),
    "recommend": _declare(content="text", open="action exit_code focus rule"),
}

VERSIONS = {
    name: [pa.schema(columns) for columns in accumulate(_ADDED.get(name, []), initial=first)]
    for name, first in _FIRST_VERSIONS.items()
}
ARMS = ("control", "treatment")  # the two sides of a diagnosis with an intervention
_OF_AN_ARM = ("observe", "transcript", "model_calls", "measure")
_OF_ARMS = {f"{arm}_{link}": link for arm in ARMS for link in _OF_AN_ARM}
_ALIKE = _OF_ARMS | {
    "all_cases": "cases",  # the whole dataset, where a run stopped early and `cases` are those it reached
    "anchor": "baseline",  # the scores of the run with which the chain of last-allowed baselines began
    "baseline_labelled": "labelled",  # of the baseline's outputs, for a comparison in rounds
    "earlier_outputs": "baseline_outputs",  # the baseline's own rows, of the cases that got better or worse
}
VERSIONS |= {name: VERSIONS[link] for name, link in _ALIKE.items()}
DECLARED = _DECLARED | {name: _DECLARED[link] for name, link in _ALIKE.items()}
SCHEMAS = {name: versions[-1] for name, versions in VERSIONS.items()}
