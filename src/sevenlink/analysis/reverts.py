"""Diagnoses the cases that got worse, from a search in which changes since the baseline were undone ("put back").

The record `reverts` says of each call whether the case recovered. The other records are as in `interventions.py`.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from math import comb

import numpy as np

from sevenlink.analysis.infer import Fields
from sevenlink.analysis.interventions import Trial
from sevenlink.analysis.scores import Series
from sevenlink.core.display import count

CONTROL, SEARCH, CHECK, CHECK_CONTROL = "control", "search", "check", "check_control"

PutBack = tuple[str, ...]  # the names of the changes that were undone together

_SIGN_TEST_ALPHA = 0.05
_REVERT_FACTORS = {
    "UNSTABLE": "recovers with nothing put back, or no more often with a change put back than without",
    "NOT_RECOVERED": "does not recover, even with every change put back",
    "ERROR": "could not be measured in the control, or with every change put back",
}


class Reverts(Trial):
    """Diagnoses the cases that got worse since the baseline, by finding which undone changes make each recover."""

    @cached_property
    def _calls(self) -> dict[tuple[str, PutBack], dict[str, list[bool | None]]]:
        """Return whether each call made its case recover, keyed by stage and set of undone changes, then by case id.

        The stage is CONTROL (nothing undone), SEARCH, or CHECK and CHECK_CONTROL (new calls to confirm a finding). A
        call that could not be measured has None.
        """
        calls: dict[tuple[str, PutBack], dict[str, list[bool | None]]] = defaultdict(lambda: defaultdict(list))
        for arm, put_back, case_id, recovered in self.records["reverts"].rows(
            "arm", "put_back", "case_id", "recovered"
        ):
            calls[arm, tuple(put_back)][case_id].append(recovered)
        return dict(calls)

    @cached_property
    def _searched(self) -> list[PutBack]:
        """Return each set of changes that the search tried undoing, smallest first. The last set holds every change."""
        return sorted((put_back for arm, put_back in self._calls if arm == SEARCH), key=len)

    @cached_property
    def arms(self) -> tuple[Series, Series]:
        """Return whether each case recovered (1 or 0) with the system unchanged, and with every change undone.

        A case that could not be measured has NaN. If a case was called several times, its last call counts.
        """

        def arm(calls: dict[str, list[bool | None]]) -> Series:
            recovered = np.array([calls.get(each, [None])[-1:] for each in self.ids], float)
            return Series(recovered, recovered, np.ones(len(self.ids), bool), self.scores.groups, (0, 1), True)

        return arm(self._calls[CONTROL, ()]), arm(self._calls[SEARCH, self._searched[-1]])

    def _is_confirmed(self, put_back: PutBack) -> bool:
        """Return whether fresh calls confirm that undoing the changes in `put_back` helps.

        The calls come in pairs: one with the changes undone, and one with the system unchanged. The test on those pairs
        is a one-sided sign test at 5%. A call that could not be measured is assumed to speak against the finding. A
        pair of two such calls is ignored.

        The result is True if no confirming calls were made. That happens when no case recovered in the unchanged rerun
        (the control).
        """
        if (CHECK, put_back) not in self._calls:
            return True
        treated, control = self._calls[CHECK, put_back], self._calls[CHECK_CONTROL, put_back]
        pairs = [pair for case_id in treated for pair in zip(treated[case_id], control[case_id])]
        wins = pairs.count((True, False))
        losses = sum(ours is not True and theirs is not False for ours, theirs in pairs)
        losses -= pairs.count((None, None))
        tail: int = sum(comb(wins + losses, each) for each in range(losses + 1))
        return bool(tail / 2 ** (wins + losses) <= _SIGN_TEST_ALPHA)

    def _members(self) -> dict[str | PutBack, list[str]]:
        members, holds = (
            defaultdict[str | PutBack, list[str]](list),
            {each: self._is_confirmed(each) for each in self._searched},
        )
        for case_id, control, treatment in zip(self.ids, *(arm.passed[:, 0] for arm in self.arms)):
            found = next((each for each in self._searched if True in self._calls[SEARCH, each].get(case_id, ())), None)
            if control == 1 or (found and not holds[found]):
                members["UNSTABLE"].append(case_id)
            elif np.isnan(control) or (not found and np.isnan(treatment)):
                members["ERROR"].append(case_id)
            else:
                members[found or "NOT_RECOVERED"].append(case_id)
        return members

    def factors(self) -> Iterator[Fields]:
        for factor, case_ids in sorted(self._members().items(), key=lambda each: -len(each[1])):
            if isinstance(factor, str):
                name, meaning = factor, _REVERT_FACTORS[factor]
            elif len(factor) == 1:
                name, meaning = factor[0], "recovers when this is put back"
            else:
                name, meaning = " + ".join(factor), "recovers only when these are put back together"
            yield {
                "kind": "missing" if factor == "ERROR" else "failure",
                "criterion": self.criterion.name,
                "factor": name,
                "count": len(case_ids),
                "case_ids": case_ids,
                "details": [meaning],
                "basis": None if factor == "ERROR" else "intervention",
            }

    def assumptions(self) -> Iterator[str]:
        yield "A factor is a change without which cases recover. It does not say why they got worse."
        yield "A case recovers if it regains more than half of what it lost. Cases that did not get worse were not run."
        yield "The changes are halved, so not every set of them is tried. Packages and models are not put back."
        if any(arm == CHECK for arm, _ in self._calls):
            yield "Some cases recovered unchanged, so each factor had to beat the control in new calls (sign test, 5%)."

    def headline(self) -> str:
        control, treatment = (int((arm.passed == 1).sum()) for arm in self.arms)
        named = [(key, len(ids)) for key, ids in self._members().items() if isinstance(key, tuple)]
        worse = f"{count(len(self.ids), 'case')} that got worse in {self.criterion.name}"
        changes = count(len(self._searched[-1]), "change")
        counts = f"With {changes} put back, {treatment:,} recover, and with none {control:,}."
        if not named:
            return f"No change was found without which any of the {worse} recovers. {counts}"
        put_back, most = max(named, key=lambda each: each[1])
        return f"Of {worse}, {most:,} recover with {' and '.join(put_back)} put back. {counts}"

    def next_steps(self) -> Iterator[tuple[str, str]]:
        found = self._members()
        if any(isinstance(each, tuple) for each in found):
            yield "change", "Correct or undo the changes that are named, and run the suite again to measure all cases."
        if "NOT_RECOVERED" in found:
            yield (
                "infrastructure",
                "For the cases that never recover, look at the models, packages and data outside git.",
            )
        if "UNSTABLE" in found:
            yield "cases", "To tell unstable cases from broken ones, give the suite `replicates` or `scope: suite`."
        if "ERROR" in found:
            yield "infrastructure", "Repeat this diagnosis once the errors are gone."
