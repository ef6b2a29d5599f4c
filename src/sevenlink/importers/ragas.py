"""Imports Ragas's results: `evaluate(...).to_pandas()` saved in any table format, or its `scores` alone.

The names are those of ragas/dataset_schema.py and ragas/metrics in Ragas 0.4.3, and the sample's fields of 0.1.
"""

from sevenlink.importers.layout import LIKE_AN_ID, NO_ID, Layout, holds_scores
from sevenlink.importers.results import Options, Results, SpooledRows

TOOL = "Ragas"


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FIELDS = _names(
    "user_input retrieved_contexts reference_contexts retrieved_context_ids reference_context_ids response "
    "multi_responses reference rubrics reference_tool_calls reference_topics "
    "question contexts answer ground_truth ground_truths"
)
_JUDGED = _names(
    "answer_accuracy answer_correctness answer_relevancy context_entity_recall context_precision context_recall "
    "context_precision_with_reference context_precision_without_reference context_relevance context_relevancy "
    "context_utilization factual_correctness faithfulness faithfulness_with_hhem llm_context_precision_with_reference "
    "llm_context_precision_without_reference noise_sensitivity noise_sensitivity_relevant noise_sensitivity_irrelevant "
    "nv_accuracy nv_context_relevance nv_response_groundedness response_groundedness summary_score topic_adherence"
)
_JUDGED_VERDICTS = _names(
    "agent_goal_accuracy faithful_rate relevance_rate multi_modal_faithfulness multi_modal_relevance "
    "llm_sql_equivalence_with_reference sql_semantic_equivalence"
)
_RUBRICS = _names(
    "domain_specific_rubrics instance_rubrics instance_specific_rubrics "
    "rubrics_score_with_reference rubrics_score_without_reference"
)
_COMPUTED = _names(
    "answer_similarity semantic_similarity bleu_score chrf_score rouge_score data_compare_score "
    "id_based_context_precision id_based_context_recall non_llm_context_precision_with_reference "
    "non_llm_context_recall non_llm_string_similarity quoted_spans_alignment tool_call_accuracy tool_call_f1"
)
_COMPUTED_VERDICTS = _names("exact_match string_present")
_METRICS = _JUDGED | _JUDGED_VERDICTS | _RUBRICS | _COMPUTED | _COMPUTED_VERDICTS


def _name(column: str) -> str:
    """Return a column's name in lower case, with underscores for spaces and without a `(mode=...)` suffix."""
    return column.lower().partition("(mode=")[0].replace(" ", "_")


def wrote(rows: SpooledRows) -> bool:
    """Return whether Ragas wrote this table, judging by the names of its columns."""
    names = set(map(_name, rows.columns))
    if names & _METRICS:
        has_only_its_own = rows.columns.keys() <= _METRICS | _FIELDS and bool(names & _JUDGED)
        return "user_input" in names or {"question", "contexts"} <= names or has_only_its_own
    return (
        {"user_input", "response"} <= names
        and bool(names & {"retrieved_contexts", "reference"})
        and "score" not in names
    )


def complete(layout: Layout, rows: SpooledRows, given: Options) -> None:
    """Choose the columns that hold the input, output, ids and scores in a table from Ragas, and set them on `layout`.

    The columns are found by the names that Ragas uses, unless the user's flags (`given`) name the ids or the scores.
    Any further column that holds scores counts as a metric. Ragas's other fields, such as the contexts, are not kept as
    metadata.
    """
    columns = {_name(column): column for column in rows.columns}

    def first(*names: str) -> str:
        return next((columns[name] for name in names if name in columns), names[0])

    layout.input = first("user_input", "question")
    layout.expected = first("reference", "ground_truth", "ground_truths")
    layout.output = first("response", "answer")
    ids = [column for column in rows.columns if LIKE_AN_ID.fullmatch(column) and column not in layout.roles]
    own = "id" if "id" in rows.columns else ids[0] if len(ids) == 1 else None
    layout.id = None if given.id == NO_ID else given.id or own
    layout.ignored = frozenset(column for column in rows.columns if _name(column) in _FIELDS)
    others = [column for column in rows.columns if column not in layout.ignored | layout.roles]
    found = [column for column in others if _name(column) in _METRICS or holds_scores(rows, column)]
    layout.scores = list(given.scores) or found


def describe(results: Results) -> None:
    """Mark the results as Ragas's, and set each metric's range, direction and whether a judge gave it.

    Only the metrics that are known to run from 0 to 1 get a range, and a value that rounding put just over 1 becomes 1.
    An unknown metric counts as judged, because users name aspect critics and rubrics themselves.
    """
    results.tool = TOOL
    results.assumptions.append("The columns are named as Ragas names them, so the scores are taken to be Ragas's.")
    for name, column in results.columns.items():
        metric = _name(name)
        if metric in _JUDGED | _COMPUTED:
            results.ranges[name] = (0.0, 1.0)
            # The cosine of a vector with itself can come out as 1.0000002.
            column[:] = (1.0 if isinstance(value, float) and 1 < value < 1.00001 else value for value in column)
        if metric not in _COMPUTED | _COMPUTED_VERDICTS:
            results.judges[name] = {TOOL}
        if metric.startswith("noise_sensitivity"):
            results.lower_is_better.add(name)
