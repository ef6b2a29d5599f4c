"""Diagnoses failed cases by comparing two reruns of them: one unchanged (the control) and one with a change.

The result is the share of cases that recover, one factor for each failed case, and the next steps. The record `cases`
holds the failed cases, and `observe` and `measure` hold their rows in the original run.

`Trial` reads an experiment on a RAG system, such as giving it the right passages. Its records for the control and the
treatment cover only the cases that were run again.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sevenlink.analysis.infer import Fields, estimate, with_notes
from sevenlink.analysis.scores import Scores, Series, failing_scores
from sevenlink.core.display import clip, count
from sevenlink.core.documents import document_ids, relevant_ids
from sevenlink.core.values import loads
from sevenlink.records.record import Record
from sevenlink.records.schemas import ARMS, SCHEMAS

GOLD_CONTEXT, TOP_K, RERANKER = "gold-context", "top-k", "reranker"

# The factors, in the order in which they are tried. Each has its basis, and says what its cases have in common.
_FACTORS = {
    "UNSTABLE": ("intervention", "passes in the control, with nothing changed"),
    "GENERATION_FAILURE": ("intervention", "still fails with the gold context"),
    "RETRIEVAL_MISS": ("observation", "no relevant passage was retrieved within depth"),
    "RANKED_OUT": ("observation", "a relevant passage was retrieved, but none is within top_k"),
    "CONTEXT_ASSEMBLY_LOSS": ("observation", "the relevant passages within top_k were cut by the size limit"),
    "UNRESOLVED": ("observation", "a relevant passage was in the context, and no other factor fits"),
}
# These meanings apply if the criterion scores a list of documents, because it then decides which ranks count.
_MEANINGS_FOR_RANKED_LISTS = {
    "RETRIEVAL_MISS": "a relevant passage that the score needs was not retrieved within depth",
    "RANKED_OUT": "a relevant passage that the score needs was retrieved, but ranked too low",
}
_MISSING_FACTORS = {
    "ERROR": "the control or the treatment could not be measured",
    "NO_GOLD_CONTEXT": "the case has no expected.gold_context",
}
OF_RETRIEVAL = ("hit_rate", "recall", "mrr", "ndcg")
_DETAILS = 3

# The remaining constants belong to `Reverts`.
REVERT = "revert"


def rows_of(record: Record, name: str, case_ids: Container[str]) -> Record:
    """Return a record with only the rows of these cases. `name` says which schema the record has."""
    return Record.write(name, (row for row in record.rows(*SCHEMAS[name].names) if row[0] in case_ids))


class Trial:
    """Diagnoses a run's failed cases from two reruns: one unchanged (the control) and one changed (the treatment)."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.records, self.criterion = scores, scores.records, scores.spec.criteria[0]
        self.intervention = scores.records["intervention"].dicts()[0]
        self.kind, self.ids = self.intervention["kind"], scores.ids.to_pylist()
        self.scores_list = self.criterion.type in OF_RETRIEVAL
        self.tests_generation = self.kind == GOLD_CONTEXT and not self.scores_list

    @cached_property
    def arms(self) -> tuple[Series, Series]:
        """Return the scores of the unchanged rerun (the control) and of the changed one (the treatment).

        A score is 1 for a pass, 0 for a failure and NaN if it is missing. A case that was not run again is not
        eligible. Both have a row for each case that failed in the original run.
        """
        first = self.records.get("control_measure")
        tried = {case_id for (case_id,) in first.rows("case_id")} if first is not None else set()
        eligible, cases = np.array([each in tried for each in self.ids]), rows_of(self.records["cases"], "cases", tried)

        def arm(name: str) -> Series:
            passed = np.full_like(self.scores.series(self.criterion.name).passed, np.nan)
            if tried:
                scores = Scores(self.scores.spec, {"cases": cases, "measure": self.records[f"{name}_measure"]})
                passed[eligible] = scores.series(self.criterion.name).passed
            return Series(passed, passed, eligible, self.scores.groups, (0, 1), True)

        return arm("control"), arm("treatment")

    def recovery(self) -> tuple[list[Fields], list[Fields]]:
        """Return two lists of rows: the pass rates of the control and the treatment, and their paired difference.

        The control is the unchanged rerun of the failed cases, and the treatment the changed one. Both lists are empty
        if no case was run again.
        """
        if not self.ids or not self.arms[0].eligible.any():
            return [], []
        spec, (control, treatment) = self.scores.spec, self.arms
        metric = spec.all_metrics()[self.criterion.name]
        gain = treatment.passed.mean(axis=1) - control.passed.mean(axis=1)
        improved, regressed = (self.scores.named(np.flatnonzero(flipped)) for flipped in (gain > 0, gain < 0))
        paired = {"id": metric.id, **with_notes(spec, metric, estimate(metric, treatment, spec.alpha, control))}
        paired |= {"wins": len(improved), "losses": len(regressed), "improved": improved, "regressed": regressed}
        paired |= {"added": 0, "removed": 0, "changed": 0, "lower_is_better": False, "evaluator_changed": False}
        rates = [{"id": name, **estimate(metric, arm, spec.alpha)} for name, arm in zip(ARMS, self.arms)]
        return rates, [paired]

    def _first_failures(self) -> Iterator[tuple[str, str]]:
        """Yield, for each failed case, what each RAG stage returned and the reason code that the evaluator gave.

        Both come from the case's first replicate that failed in the original run.
        """
        failed = self.scores.series(self.criterion.name).passed == 0
        first = (failed & (failed.cumsum(axis=1) == 1)).ravel().tolist()
        rows = zip(self.records["observe"].rows("stages"), self.records["measure"].rows("code"), first)
        return ((stages, code) for (stages,), (code,), chosen in rows if chosen)

    def _factor(self, case: int, expected: str | None, stages: str, code: str) -> str:
        control, treatment = (arm.passed[case] for arm in self.arms)
        if not self.arms[0].eligible[case]:
            return "NO_GOLD_CONTEXT"
        if (control == 1).any():
            return "UNSTABLE"
        if not np.isnan(control).any() and self.tests_generation and (treatment == 0).any():
            return "GENERATION_FAILURE"
        if np.isnan(control).any() or np.isnan(treatment).any():
            return "ERROR"
        if not (relevant := relevant_ids(loads(expected or "null"))):
            return "NO_GOLD_CONTEXT"
        if self.scores_list and code not in ("NO_RELEVANT_LISTED", "FIELD_ABSENT"):  # a relevant passage is listed
            needs_all = self.criterion.type in ("recall", "ndcg")
            return "RETRIEVAL_MISS" if needs_all and relevant - set(loads(stages)["retrieved"]) else "RANKED_OUT"
        return _observed_factor(relevant, loads(stages))

    def factors(self) -> Iterator[Fields]:
        members: dict[str, list[int]] = defaultdict(list)
        for case, (row, failure) in enumerate(zip(self.records["cases"].rows("expected"), self._first_failures())):
            members[self._factor(case, row[0], *failure)].append(case)
        for factor in (*_FACTORS, *_MISSING_FACTORS):
            if not (cases := members[factor]):
                continue
            basis, meaning = _FACTORS.get(factor) or (None, _MISSING_FACTORS[factor])
            meaning = _MEANINGS_FOR_RANKED_LISTS.get(factor, meaning) if self.scores_list else meaning
            details, case_ids = [meaning], self.scores.named(cases)
            if basis == "observation":
                recovered = int((self.arms[1].passed[cases] == 1).all(axis=1).sum())
                details.append(f"{recovered:,} of {len(cases):,} pass with {self.change}")
                if self.kind != GOLD_CONTEXT and not self.scores_list:
                    with_passage = len(self._ids_with_relevant_context & set(case_ids))
                    details.append(f"with it, {with_passage:,} have a relevant passage in context")
            elif factor == "ERROR":
                details += self._errors(set(case_ids))
            yield {
                "kind": "failure" if basis else "missing",
                "criterion": self.criterion.name,
                "factor": factor,
                "count": len(cases),
                "case_ids": case_ids,
                "details": details,
                "basis": basis,
            }

    @cached_property
    def _ids_with_relevant_context(self) -> set[str]:
        """Return the ids of the cases that have a relevant passage in their context under the intervention."""
        cases = self.records["cases"].rows("case_id", "expected")
        relevant = {case_id: relevant_ids(loads(expected or "null")) for case_id, expected in cases}
        return {
            case_id
            for case_id, stages in self.records["treatment_observe"].rows("case_id", "stages")
            if stages and relevant[case_id].intersection(document_ids(loads(stages)["context"]))
        }

    def _errors(self, case_ids: set[str]) -> list[str]:
        reasons = Counter(
            f"{arm}, {clip(reason or '', 200)}"
            for arm in ARMS
            for case_id, status, reason in self.records[f"{arm}_measure"].rows("case_id", "status", "reason")
            if status == "missing" and case_id in case_ids
        )
        return [f"{times} x {reason}" for reason, times in reasons.most_common(_DETAILS)]

    @property
    def change(self) -> str:
        if self.kind == GOLD_CONTEXT:
            return "the gold context"
        return (
            f"top_k: {self.intervention['top_k']}" if self.kind == TOP_K else f"rerank: {self.intervention['reranker']}"
        )

    def assumptions(self) -> Iterator[str]:
        yield "A factor is what failed cases have in common. It does not say why they failed."
        yield (
            "The recovery covers the selected cases only: those that failed in the run. "
            "It does not show what the change would do to cases that pass now."
        )
        yield "The evaluator and the expected values are taken to be right, and the relevant passages to be all listed."
        if self.kind == GOLD_CONTEXT:
            yield "The gold context is taken to suffice. It is given whole, whatever top_k and the size limit are."
        else:
            yield "The size limit stays as it is, and can cut a passage that the change brings within top_k."
        if not self.tests_generation:
            yield "The generator was not tested alone, so this diagnosis cannot name a GENERATION_FAILURE."
        if len(self.records["observe"]) > len(self.ids):
            yield "A case fails if any replicate fails, and is UNSTABLE if any replicate of its control passes."
        else:
            yield "The control is one new call with the run's seed. An unstable case can fail in it too."
        if failing := failing_scores(self.criterion):
            yield f"A score {failing} counts as a failure (`pass_at`). The recovery is in the rate of passes."
        if missing := self.intervention["missing"]:
            yield f"Not selected: {count(missing, 'case')} missing in the run. A missing case is no failure."

    def headline(self) -> str:
        """Return a headline that names the largest group of failures, and says how many cases failed and recovered."""
        factors = self.records["diagnose"].table("kind", "factor", "count", "details").to_pylist()
        if not (named := [each for each in factors if each["kind"] == "failure"]):
            return self._counts()
        most = max(each["count"] for each in named)
        first, *tied = (f"{each['factor']} ({each['details'][0]})" for each in named if each["count"] == most)
        share = f"{most:,} of {count(len(self.ids), 'failed case')}"
        if tied:
            return f"The largest factors, each with {share}, are {' and '.join([first, *tied])}. {self._counts()}"
        return f"The largest factor, with {share}, is {first}. {self._counts()}"

    def _counts(self) -> str:
        eligible = self.intervention["eligible"]
        failed = f"{len(self.ids):,} of {count(eligible, 'case')} failed {self.criterion.name}"
        tried = int(self.arms[0].eligible.sum()) if self.ids else 0
        if not tried:
            return f"{failed}, and none was run again."
        control, treatment = (int((arm.passed == 1).all(axis=1).sum()) for arm in self.arms)
        found = (
            f"{failed}. Of {tried:,} run again, {treatment:,} pass with {self.change} and {control:,} with no change"
        )
        if self.arms[0].passed.shape[1] == 1:
            return f"{found}."
        unstable = int((self.arms[0].passed == 1).any(axis=1).sum())
        return f"{found}, in every replicate. With no change, {unstable:,} pass in at least one, and so are UNSTABLE."

    def next_steps(self) -> Iterator[tuple[str, str]]:
        found = {factor for (factor,) in self.records["diagnose"].rows("factor")}
        run_id = self.intervention["run_id"]
        again = f"sevenlink diagnose {run_id} --criterion {shlex.quote(self.criterion.name)} --intervention"
        if "ERROR" in found:
            yield "infrastructure", "Look at the errors, and repeat this diagnosis. It retries only those cases."
        if "NO_GOLD_CONTEXT" in found:
            yield "cases", "Add expected.gold_context to the cases that lack it, then run and diagnose again."
        if "GENERATION_FAILURE" in found:
            yield "change", "Look at the generator, its prompt and its model: failures outlast the gold context."
        if self.kind == GOLD_CONTEXT and "RANKED_OUT" in found:
            yield "change", f"Try a wider context on these cases: {again} {TOP_K}"
        if self.kind != GOLD_CONTEXT and "UNRESOLVED" in found:
            yield "change", f"Try the generator alone on these cases: {again} {GOLD_CONTEXT}"
        if self.ids:
            change = "make a change" if self.kind == GOLD_CONTEXT else f"put `{self.change}` in the suite"
            compare = f"sevenlink run SUITE --baseline {run_id}"
            yield "baseline", f"To measure all cases, those that pass now too, {change} and compare: {compare}"


def _observed_factor(relevant: set[str], stages: dict[str, Any]) -> str:
    """Return the code for the stage of a RAG system at which a failed case lost its `relevant` passages.

    `relevant` holds their ids, and `stages` what each stage returned. The code is RETRIEVAL_MISS if none was retrieved,
    RANKED_OUT if they ranked too low, CONTEXT_ASSEMBLY_LOSS if the size limit cut them, and UNRESOLVED if one reached
    the context.
    """
    if not relevant.isdisjoint(document_ids(stages["context"])):
        return "UNRESOLVED"
    if not relevant.isdisjoint(stages["cut"]):
        return "CONTEXT_ASSEMBLY_LOSS"
    return "RETRIEVAL_MISS" if relevant.isdisjoint([*stages["retrieved"], *stages["ranked"]]) else "RANKED_OUT"
