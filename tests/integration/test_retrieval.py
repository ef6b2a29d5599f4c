"""hit_rate, recall, mrr, ndcg and citation_validity."""

from collections import defaultdict

import pytest

from sevenlink.errors import ConfigError


def scores(project, rows, *evaluators, system=None):
    """Per criterion, the measure rows of (output, expected) pairs."""
    cases = [{"id": i, "input": i, "out": out, "expected": expected} for i, (out, expected) in enumerate(rows)]
    named = [{"criterion": each["type"], **each} for each in evaluators]
    project.suite(cases, system=system or {"recorded": {"field": "out"}}, evaluators=named, gate={})
    found = defaultdict(list)
    for row in project.run().table("measure").to_pylist():
        found[row["criterion"]].append(row)
    return found


def values(rows, column="score"):
    return [row[column] for row in rows]


def test_trec_topics_and_their_means_equal_trec_eval(project, public_data):
    def lines(name):
        return [line.split() for line in (public_data / "trec" / name).read_text().splitlines()]

    relevant, ranked = defaultdict(list), defaultdict(list)
    for topic, _, doc_id, grade in lines("qrels.test"):
        relevant[topic].append({"doc_id": doc_id, "grade": int(grade)})
    for topic, _, doc_id, *_ in sorted(lines("results.test"), key=lambda row: (float(row[4]), row[2]), reverse=True):
        ranked[topic].append(doc_id)
    project.suite(
        [{"id": t, "input": t, "out": {"docs": ranked[t]}, "expected": {"relevant": relevant[t]}} for t in relevant],
        system={"recorded": {"field": "out"}},
        evaluators=[
            {"type": "mrr", "criterion": "recip_rank", "field": "docs"},
            {"type": "ndcg", "criterion": "ndcg_cut_10", "field": "docs", "k": 10},
            {"type": "recall", "criterion": "recall_100", "field": "docs", "k": 100},
        ],
        gate={},
    )
    summary = project.run()
    ours = {(row["criterion"], row["case_id"]): row["score"] for row in summary.table("measure").to_pylist()}
    ours |= {(metric.id, "all"): metric.estimate for metric in summary.metrics}
    theirs = {(name, topic): value for name, topic, value in lines("out.test.aq")}
    assert len(ours) == 12
    assert {key: f"{value:.4f}" for key, value in ours.items()} == {key: theirs[key] for key in ours}


def test_a_repeated_document_counts_once_and_keeps_its_place(project):
    rows = [(["d1", "d1"], ["d1", "d2"]), (["d1", "d1", "d2"], ["d2"])]
    found = scores(project, rows, {"type": "recall", "k": 2}, {"type": "ndcg", "k": 2}, {"type": "mrr"})
    assert values(found["recall"]) == [0.5, 0]
    assert values(found["ndcg"]) == [pytest.approx(0.6131, abs=5e-5), 0]
    assert values(found["mrr"]) == [1, pytest.approx(1 / 3)]
    assert values(found["recall"], "code") == ["SOME_RELEVANT_ABSENT", "RELEVANT_BELOW_K"]


def test_ids_and_labels_may_be_written_in_any_usual_way(project):
    labels = [{"relevant": [{"doc_id": "1"}]}, {"relevant": {"1": 2, "7": 0}}, [1.0], 1, '["1"]']
    outputs = [[7, 1], ["7", " 1"], [{"doc_id": 7}, {"doc_id": 1.0}], [{"id": 7}, {"id": "1"}], '["7", "1"]']
    found = scores(project, zip(outputs, labels), {"type": "mrr"}, {"type": "hit_rate", "k": 1})
    assert (values(found["mrr"]), values(found["hit_rate"], "passed")) == ([0.5] * 5, [False] * 5)


def test_grades_are_linear_gains(project):
    expected = {"relevant": [{"doc_id": "a", "grade": 3}, {"doc_id": "b", "grade": 1}, {"doc_id": "c", "grade": -1}]}
    found = scores(project, [(["b", "a", "c"], expected), (["a", "b"], expected)], {"type": "ndcg"})
    assert values(found["ndcg"]) == [pytest.approx((1 + 3 * 0.63093) / (3 + 0.63093), abs=1e-5), 1]


def test_no_documents_score_zero_and_what_is_no_list_is_missing(project):
    rows = [({"docs": docs}, ["a"]) for docs in ([], None, "a sentence", [{"title": "a"}])]
    found = scores(project, rows, {"type": "recall", "field": "docs"})["recall"]
    assert values(found) == [0, 0, None, None]
    assert "`field`" in found[2]["reason"]


@pytest.mark.parametrize(
    "expected",
    [{"answer": "x"}, {"relevant": []}, [{"doc_id": "a", "grade": 0}], [{"doc_id": "a", "grade": "high"}], "a, b"],
)
def test_a_case_without_usable_labels_is_refused(project, expected):
    with pytest.raises(ConfigError, match="row 2"):
        scores(project, [(["a"], ["a"]), (["a"], expected)], {"type": "recall"})


def test_a_case_with_no_relevant_document_can_be_excluded(project):
    found = scores(project, [(["a"], ["a"]), (["a"], {"relevant": []})], {"type": "mrr", "if_no_expected": "exclude"})
    assert values(found["mrr"], "status") == ["observed", "excluded"]


def test_a_service_that_lists_its_documents_is_scored(project, serve):
    service = serve(lambda request: (200, {"hits": [{"doc_id": "x"}, {"doc_id": f"d{request.body}"}]}))
    system = {"http": {"url": service.url}}
    found = scores(project, [(None, ["d0"]), (None, ["d7"])], {"type": "mrr", "field": "hits"}, system=system)
    assert values(found["mrr"]) == [0.5, 0]


def test_citations_must_be_in_the_context(project):
    codes = {
        "See [1] and [b].": None,
        "See [1, b], or [the site](https://example.org).": None,
        "See [1] and [c].": "UNKNOWN_CITATION",
        "See [1](https://example.org/1).": None,
        "See [b], and [9](https://example.org/9).": "UNKNOWN_CITATION",
        "Paris[1][9]": "UNKNOWN_CITATION",
        "No source.": "NO_CITATION",
        ("1", "b"): None,
        (1, "c"): "UNKNOWN_CITATION",
        (): "NO_CITATION",
    }
    rows = [({"cites": cites, "docs": [{"doc_id": 1}, "b"]}, None) for cites in codes]
    strict = {"type": "citation_validity", "field": "cites", "context_field": "docs"}
    lenient = strict | {"criterion": "lenient", "allow_uncited": True}
    found = scores(project, rows, strict, lenient, strict | {"criterion": "blind", "context_field": None})
    assert values(found["citation_validity"], "code") == list(codes.values())
    assert values(found["lenient"], "passed") == [code != "UNKNOWN_CITATION" for code in codes.values()]
    assert set(values(found["blind"], "status")) == {"missing"}


def test_not_all_that_is_in_brackets_is_a_citation(project):
    passing = ["a[0][1] as in [d1]", "- [x] done[d1]", "So[^d1]", "[Source: d1]", "答【d1】", "`x = [1, 2]` [d1]"]
    passing += ["[here](https://example.org) and [d1](https://example.org/d1)"]
    failing = ["[d1] and so[d9]", "[d1] [^d9]", "[d1] [d9](p. 4)", "[d1] [Smith 2020]", "[d1] [3]", "a[0]"]
    rows = [({"text": text, "docs": ["d1"]}, None) for text in (*passing, *failing, "[sic] (doc d1)", "[d1] (doc 2)")]
    brackets = {"type": "citation_validity", "field": "text", "context_field": "docs"}
    found = scores(project, rows, brackets, brackets | {"criterion": "own", "pattern": r"\(doc (\w+)\)"})
    assert values(found["citation_validity"], "passed")[:-2] == [True] * len(passing) + [False] * len(failing)
    assert values(found["own"], "code")[-3:] == ["NO_CITATION", None, "UNKNOWN_CITATION"]
