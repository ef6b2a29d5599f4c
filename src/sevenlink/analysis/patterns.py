"""Searches for what failed cases have in common, and describes each such pattern with its counts and an example.

A bad case is one that failed or got worse, and a good case is one that could have and did not. A trait is something
that a case has, such as a word in its input. A mask is a boolean array with an entry for each case.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.diagnose import tools_used
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.scores import Indexes, Scores, floats
from sevenlink.analysis.traits import (
    CHARACTERS,
    Mask,
    Traits,
    emptiness,
    evenly,
    excerpt,
    lengths_of,
    listed,
    plain_texts,
    shared_phrase,
    value_in_words,
    values_in,
    words_in,
)
from sevenlink.core.display import clip
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.stats.association import Fisher

FEWEST, MOST_GROUPS = 3, 5
NEARLY_SAME = 0.8  # the cases that two groups share, out of those that either has

_NEARLY_ALL, _SMALLEST_SHARE = 0.9, 0.05
_MOST_TRAITS, _MOST_COMPARED = 300, 2000
_ENOUGH_TRAITS = 4  # a group that shares this many is as surely one group as any

_TELLING_BYTES = 5  # a shorter phrase of the output says less than one of the reason
_ALPHA = 0.05  # for all criteria together


class Group(NamedTuple):
    """A set of failed or worsened cases that have a trait in common, such as a word in their input.

    `traits` lists all the traits that they share, by kind. The first is the one that defines the group.
    """

    cases: Mask
    others: int  # the cases that are not bad, and have the defining trait
    traits: dict[str, list[str]]


def overlap(one: Mask, other: Mask) -> float:
    return int((one & other).sum()) / max(int((one | other).sum()), 1)


def tested_groups(
    candidates: Sequence[Traits], bad: Mask, good: Mask, clusters: Indexes | None, alpha: float
) -> Iterator[Group]:
    """Yield up to five groups of bad (failed or worsened) cases, each defined by a trait that passes a test.

    The trait must be significantly more common among the `bad` cases than among the `good` ones. `candidates` holds the
    traits to try, and `clusters` gives each case's cluster. The most significant trait comes first. All cases with that
    trait are then removed, and the search is repeated.

    The test is Fisher's exact test on one case per cluster, with Bonferroni's correction for the number of traits. A
    trait is tried only if at least three of the tested cases have it.
    """
    left, fisher = bad | good, Fisher(len(bad))
    kinds = np.repeat(np.arange(len(candidates)), [len(each.names) for each in candidates])
    for _ in range(MOST_GROUPS):
        units, strata = _units(left, bad, clusters)
        having, both = (np.concatenate([each.counts(among) for each in candidates]) for among in (units, units & bad))
        kept = np.flatnonzero(having >= FEWEST)
        best = fisher.strongest(int(units.sum()), int((units & bad).sum()), having[kept], both[kept])
        if best is None:
            return
        kind = kinds[kept[best]]
        traits, code = candidates[kind], int(kept[best] - kinds.searchsorted(kind))
        has = traits.having(code, len(bad))
        tables = (
            np.bincount(strata[units & each], minlength=strata.max() + 1) for each in (units, bad, has, bad & has)
        )
        if fisher.p(zip(*tables)) * len(kept) > alpha:
            return
        yield Group(has & bad & left, int((has & good).sum()), {traits.kind: [traits.names[code].as_py()]})
        left &= ~has


def _units(left: Mask, bad: Mask, clusters: Indexes | None) -> tuple[Mask, Indexes]:
    """Pick one case from each cluster for Fisher's test. Return a mask of the picked cases, and each case's stratum.

    Only the cases that `left` marks can be picked. If a cluster has a `bad` (failed or worsened) case among them, a bad
    case is picked. A large cluster is more likely to contain a bad case. So clusters of similar size form a stratum,
    and are compared only with each other. Without clusters, every case in `left` is picked.
    """
    if clusters is None:
        return left, np.zeros(len(left), np.int64)
    cases = np.flatnonzero(left)
    scattered = cases.astype(np.uint32) * np.uint32(2654435769)  # so that no place within a cluster is preferred
    scattered = (scattered ^ (scattered >> 15)) * np.uint32(2246822519)
    cases = cases[np.lexsort((scattered, ~bad[cases]))]
    units = np.zeros(len(left), bool)
    units[cases[np.unique(clusters[cases], return_index=True)[1]]] = True
    sizes = np.bincount(clusters, left)[clusters]
    return units, np.round(3 * np.log2(np.maximum(sizes, 1))).astype(np.int64)


def described_groups(candidates: Sequence[Traits], bad: Mask, good: Mask, *, of_all: bool = False) -> Iterator[Group]:
    """Yield up to five groups of bad (failed or worsened) cases that share traits which are rare in good cases.

    `candidates` holds the traits to try. No statistical test is made. No case is in two groups. A group has at least
    three cases, and at least 5% of the bad cases.

    Larger groups come first, but size is not all that counts, because unrelated failures can share one word by chance.
    A group moves up if several traits pick out nearly the same cases. It also moves up if its trait comes from the
    output.

    A trait that at least 90% of the bad cases have would hide the smaller groups, so it is skipped. With `of_all`, only
    such traits are used.
    """
    total = int(bad.sum())
    least, most = (_NEARLY_ALL, np.inf) if of_all else (_SMALLEST_SHARE, _NEARLY_ALL)
    fewest = max(FEWEST, least * total)
    telling = sorted(_telling(candidates, bad, good, fewest, most * total), key=lambda each: -each[0])[:_MOST_TRAITS]
    if not telling:
        return
    cases = np.flatnonzero(bad)
    has, others = np.zeros((len(telling), len(cases)), bool), np.zeros(len(telling), np.int64)
    for kind, traits in enumerate(candidates):
        places = np.full(len(traits.names), -1)
        for place, (_, own_kind, code) in enumerate(telling):
            places[code if own_kind == kind else slice(0)] = place
        is_telling = places[traits.codes] >= 0
        rows, found = traits.rows[is_telling], places[traits.codes[is_telling]]
        has[found[bad[rows]], cases.searchsorted(rows[bad[rows]])] = True
        others += np.bincount(found[good[rows]], minlength=len(telling))
    compared, whole = evenly(np.arange(len(cases)), _MOST_COMPARED), has.sum(axis=1)
    is_of_output = np.array([candidates[kind].kind == "output" for _, kind, _ in telling])
    for _ in range(MOST_GROUPS):
        sizes, some = has.sum(axis=1), has[:, compared].astype(np.float32)
        shared = some @ some.T
        alike = (shared >= NEARLY_SAME * (shared.diagonal() + shared.diagonal()[:, None] - shared)).sum(axis=1)
        alike += is_of_output
        is_open = (sizes >= fewest) & (2 * sizes > whole)  # the rest of an earlier group's trait is no new group
        best = int((sizes**3.0 * np.minimum(alike, _ENOUGH_TRAITS) ** 2 * is_open).argmax())
        if not is_open[best]:
            return
        members, named = has[best].copy(), dict[str, list[str]]()
        for place in dict.fromkeys([best, *np.flatnonzero(has[:, members].all(axis=1) & is_open)]):
            _, kind, code = telling[place]
            named.setdefault(candidates[kind].kind, []).append(candidates[kind].names[code].as_py())
        chosen = np.zeros(len(bad), bool)
        chosen[cases[members]] = True
        yield Group(chosen, int(others[best]), named)
        has[:, members] = False


def _telling(
    candidates: Sequence[Traits], bad: Mask, good: Mask, fewest: float, limit: float
) -> Iterator[tuple[int, int, int]]:
    """Yield each trait that is common among bad (failed or worsened) cases and rare among good ones.

    Each tuple holds the number of bad cases with the trait, the index of its `Traits` in `candidates`, and its code in
    that `Traits`.

    "Common" means that at least `fewest` bad cases have the trait, but fewer than `limit`. "Rare" means that the good
    cases have it at most half as often as the bad ones, both by count and by share.

    Evaluators often give no reason for a pass, so any word in a reason would look rare among good cases. Such a word
    must therefore also be rare in the good cases' outputs.
    """
    total, rest = int(bad.sum()), int(good.sum())
    in_good = [each.counts(good) for each in candidates]
    for kind, traits in enumerate(candidates):
        counts = traits.counts(bad)
        codes = np.flatnonzero((counts >= fewest) & (counts < limit))
        counts, others = counts[codes], in_good[kind][codes]
        if traits.kind == "reason":
            at = pc.index_in(traits.names.take(codes), candidates[0].names).fill_null(-1).to_numpy()
            others = np.maximum(others, np.append(in_good[0], 0)[at])
        is_rare = (2 * others <= counts) & (2 * others * total <= counts * rest)
        yield from ((count, kind, code) for count, code in zip(counts[is_rare].tolist(), codes[is_rare].tolist()))


class Split(NamedTuple):
    """Divides one criterion's cases into `bad` ones, which failed or got worse, and `good` ones, which did not.

    A case counts as good only if all of its scores are there. In a comparison, a good case must also have had room to
    get worse: its baseline scores are all there, and are not all the worst possible. So some cases are in neither set.
    """

    criterion: Criterion
    among: str  # worse or failed
    bad: Mask
    good: Mask
    slots: Indexes  # each case's worst replicate, as a row of the observe record
    earlier: Indexes  # each case's best replicate in the baseline


def patterns(scores: Scores) -> list[Fields]:
    """Return a row for each pattern found among failed or worsened cases, largest first.

    For a criterion that was compared with a baseline, the cases that got worse are searched, and otherwise those that
    failed. After the patterns comes a row for each criterion with its failed or worsened cases that are in no pattern.
    """
    splits = [split for each in scores.spec.criteria if (split := _split(scores, each)).bad.any()]
    cases, searched = _Cases(scores), sum(split.bad.sum() >= FEWEST for split in splits)
    rows = [row for split in splits for row in _Search(cases, split).rows(_ALPHA / max(searched, 1))]
    return sorted(rows, key=lambda row: (row["description"] is None, -row["count"], not row["is_tested"]))


def _split(scores: Scores, criterion: Criterion) -> Split:
    series = scores.outcomes(criterion.name)
    sign = -1 if criterion.lower_is_better else 1
    gains = np.nan_to_num(series.values * sign, nan=np.inf)
    worst, best = np.where(series.passed == 0, -np.inf, gains).argmin(axis=1), np.zeros(scores.cases, np.int64)
    among, bad, could = "failed", series.has_failed, series.complete
    worse = _regressed(scores, criterion)
    if criterion.is_pairwise:
        among, bad, best = "worse", series.values.mean(axis=1) < 0.5, worst
    elif worse is not None:
        sides = Pairs(scores).sides(scores.spec.all_metrics()[criterion.name], slice(None))
        assert sides
        ours, theirs, paired = sides
        worst = gains[:, : ours.values.shape[1]].argmin(axis=1)  # of the rounds that were compared
        best[paired] = np.nan_to_num(theirs.values * sign, nan=-np.inf).argmax(axis=1)
        floor = series.bounds[criterion.lower_is_better]
        had_room = np.zeros(scores.cases, bool)
        had_room[paired] = theirs.complete & (theirs.values != floor).any(axis=1)
        among, bad, could = "worse", floats(pc.is_in(scores.ids, worse)) == 1, could & had_room
    return Split(criterion, among, bad, could & ~bad, np.arange(scores.cases) * gains.shape[1] + worst, best)


def _regressed(scores: Scores, criterion: Criterion) -> Any:
    """Return the ids of the cases that got worse, or None if the criterion was not compared with a baseline."""
    if "compare" not in scores.records:
        return None
    table = scores.records["compare"].table("id", "slice", "regressed")
    found = table.filter(pc.field("slice").is_null() & (pc.field("id") == criterion.name))["regressed"]
    return found[0].values if len(found) else None


def _starts(record: Record, column: str, rows: Indexes | None = None) -> Any:
    """Return the beginning of each value in a JSON column as plain text, for all rows or only for `rows`.

    The column is read in batches, so that the whole values are never in memory together.
    """
    sink = pa.BufferOutputStream()  # many small arrays would keep the memory between them from being used again
    with pa.ipc.new_stream(sink, pa.schema({column: pa.string()})) as writer:
        for batch in record.batches(column):
            writer.write_table(pa.table({column: plain_texts(batch[column])}))
    texts = pa.ipc.open_stream(sink.getvalue()).read_all()[column].combine_chunks()
    return texts if rows is None or len(rows) == len(texts) else texts.take(rows)


class _Cases:
    """Caches what the pattern searches of all criteria need: the traits of each case, and the tools called."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.records = scores, scores.records

    @cached_property
    def inputs(self) -> Any:
        return _starts(self.records["cases"], "input")

    @cached_property
    def candidates(self) -> list[Traits]:
        cases = self.records["cases"]
        lengths = np.concatenate([pc.utf8_length(each["input"].fill_null("")) for each in cases.batches("input")])
        quotes = 2 * (floats(pc.starts_with(self.inputs, '"')) == 1)
        values = [values_in(name, cases.table(name)[name].combine_chunks()) for name in ("metadata", "expected")]
        return [*values, words_in("input", self.inputs), lengths_of(lengths - quotes)]

    @cached_property
    def tools(self) -> list[set[str]]:
        """Return a set of traits for each output: "a call of NAME" for each tool, and its tool errors and loops."""
        used = tools_used(self.records["transcript"])
        return [{f"a call of {clip(name, 80)}" for name in names} | problems for names, problems in used]


class _Search:
    """Searches one criterion's failed or worsened cases for what they have in common."""

    def __init__(self, cases: _Cases, split: Split) -> None:
        self._cases, self._split, self._scores = cases, split, cases.scores
        scored = cases.scores.measured(split.criterion, "code", "reason").take(split.slots)
        self._codes, reasons = (scored[name].combine_chunks() for name in ("code", "reason"))
        self._texts = {
            "output": _starts(cases.records["observe"], "output", split.slots),
            "reason": pc.utf8_slice_codeunits(reasons.fill_null(""), 0, CHARACTERS),
        }

    def rows(self, alpha: float) -> Iterator[Fields]:
        left = self._split.bad.copy()
        for group, description, is_tested in self._patterns(alpha) if left.sum() >= FEWEST else ():
            yield self._row(group.cases) | {"description": description, "is_tested": is_tested, "in_rest": group.others}
            left &= ~group.cases
        if left.any():
            yield self._row(left) | {"description": None, "is_tested": False}

    def _patterns(self, alpha: float) -> Iterator[tuple[Group, str, bool]]:
        """Yield each group of similar failures, its description, and whether a statistical test confirmed it.

        Groups with similar inputs are tested, and groups with similar outputs or reasons are not. If tested groups lie
        inside an untested group and cover nearly all of it, they are merged into it, and it counts as confirmed.
        """
        bad, good = self._split.bad, self._split.good
        tested = list(tested_groups(self._cases.candidates, bad, good, self._scores.groups, alpha))
        ways = self._ways_to_fail()
        described = list(described_groups(ways, bad, good))
        if not (tested or described):  # only the system's own traits, as any failures may share a code or a reason
            own = [each for each in ways if each.kind in ("output", "empty", "transcript")]
            described = list(described_groups(own, bad, good, of_all=True))
        for group in described:
            within = [each for each in tested if (each.cases & group.cases).sum() >= NEARLY_SAME * each.cases.sum()]
            if within and overlap(np.any([each.cases for each in within], axis=0), group.cases) >= NEARLY_SAME:
                tested = [each for each in tested if not any(each is other for other in within)]
                mostly = "mostly " * any((group.cases & ~np.any([each.cases for each in within], axis=0)).tolist())
                which = " or ".join(map(self._in_words, within))
                yield group, f"{self._in_words(group)}, {mostly}where {which}", True
            else:
                yield group, self._in_words(group), False
        yield from ((each, self._in_words(each), True) for each in tested)

    def _ways_to_fail(self) -> list[Traits]:
        ways = [words_in(kind, texts) for kind, texts in self._texts.items()]
        ways.append(emptiness(self._texts["output"]))
        codes = self._codes.dictionary_encode()
        coded = pc.indices_nonzero(codes.is_valid()).to_numpy().astype(np.int64)
        ways.append(Traits("code", codes.dictionary, coded, codes.indices.drop_null().to_numpy()))
        if "transcript" in self._cases.records:
            ways.append(listed("transcript", (self._cases.tools[slot] for slot in self._split.slots)))
        return ways

    def _in_words(self, group: Group) -> str:
        """Return a phrase that describes a group of failed cases by one shared trait, such as "the output is empty".

        A trait of the transcript or the output is preferred to one of the evaluator's reason.
        """
        order = ("transcript", "empty", "output", "reason", *group.traits)
        kind = next(each for each in order if each in group.traits)
        names = group.traits[kind]
        if kind in ("input", *self._texts):
            texts = self._cases.inputs if kind == "input" else self._texts[kind]
            phrase = shared_phrase(texts, np.flatnonzero(group.cases), names)
            if kind == "output" and len(phrase.encode()) < _TELLING_BYTES and "reason" in group.traits:
                return self._in_words(group._replace(traits={"reason": group.traits["reason"]}))
            return f'the {kind} has "{phrase}"'
        if kind == "empty":
            return "the output is empty"
        if kind == "length":
            return f"the input has {names[0]} characters"
        if kind in ("metadata", "expected"):
            return value_in_words(kind, names[0])
        return f"the transcript has {min(names)}" if kind == "transcript" else f"the code is {clip(names[0], 80)}"

    def _row(self, members: Mask) -> Fields:
        split, records, cases = self._split, self._scores.records, np.flatnonzero(members)
        outputs = self._texts["output"].take(cases).dictionary_encode().indices.to_numpy()
        example = int(cases[np.bincount(outputs)[outputs].argmax()])  # the first with the commonest output
        (case,) = records["cases"].part(example, 1, "case_id", "input").to_pylist()
        return {
            "criterion": split.criterion.name,
            "among": split.among,
            "count": len(cases),
            "of": int(split.bad.sum()),
            "rest": int(split.good.sum()),
            "case_ids": self._scores.named(cases),
            "case_id": case["case_id"],
            "input": excerpt(case["input"]),
            "before": excerpt(self._before(case["case_id"], int(split.earlier[example]))),
            "after": excerpt(records["observe"].part(int(split.slots[example]), 1, "output")["output"][0].as_py()),
        }

    def _before(self, case_id: str, replicate: int) -> str | None:
        """Return the baseline's output for a case in the given replicate, or None if the output is not stored.

        If the baseline has fewer replicates, its first is used.
        """
        name = "baseline_outputs" if self._split.criterion.is_pairwise else "earlier_outputs"
        outputs: list[str | None] = []
        for batch in self._scores.records[name].batches("case_id", "output") if name in self._scores.records else ():
            outputs += batch["output"].filter(pc.equal(batch["case_id"], case_id)).to_pylist()
            if replicate < len(outputs):
                return outputs[replicate]
        return next(iter(outputs), None)
