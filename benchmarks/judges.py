"""How often the bounds that allow for a judge's errors are wrong, and how wide they are.

`python benchmarks/judges.py errors` simulates random settings. It counts lower bounds above the truth; upper bounds
are their mirror image. `python benchmarks/judges.py nq301` measures widths on real verdicts, and needs PUBLIC_DATA.
`python benchmarks/judges.py peeking` gives the cost of labelling until a rule passes.
`python benchmarks/judges.py alarms` counts how often a judge that errs alike is refused as `judge_errs_unlike`.
`python benchmarks/judges.py later` counts how often later labels end the validation of a judge that has not changed.
"""

import argparse
import csv
import os
import re
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng
from scipy.stats import binom

from sevenlink import stats
from sevenlink.analysis.judge_validation import FOR_LATER_LABELS, unlike_hit_rate
from sevenlink.labels.lapses import MORE_ASKINGS, PER_SIDE, SUSPICIOUS
from sevenlink.stats.interval import Floats, Groups
from sevenlink.stats.judges import (
    FOR_DIFFERENCE,
    FOR_EACH_HIT_RATE,
    Carried,
    Verdicts,
    carried,
    corrected_difference,
    has_drifted,
)
from sevenlink.stats.strata import Sample, Strata, own_labels

ALPHA = 0.025
Trials = tuple[Floats, Callable[[int], bool]]
"""Each trial's rough overestimate, and a function that says whether its lower bound is above the truth."""


class Setting(NamedTuple):
    method: str
    outputs: int
    labels: int
    p: float  # people's pass rate
    s: float  # the judge's pass rate on people's passes
    f: float  # and on their failures
    cluster: int  # the size of a cluster
    is_uneven: bool  # a third of the clusters are single outputs, with a lower pass rate
    shared: float  # the share of clusters whose outputs share one fate, with people and with the judge
    missing: float  # the share of people's failures on which the judge gives no verdict

    @classmethod
    def at_random(cls, method: str, random: Generator) -> "Setting":
        outputs, cluster = int(random.choice([200, 500, 1000])), int(random.choice([1, 1, 3, 10]))
        labels = int(random.choice([n for n in (30, 60, 100, 200, 300) if n < outputs]))
        choices = ([0.05, 0.2, 0.5, 0.7, 0.8, 0.9, 0.95], [0.7, 0.85, 0.95, 0.99, 1], [0, 0.02, 0.1, 0.25, 0.45])
        p, s, f = (float(random.choice(each)) for each in choices)
        is_uneven, shared = cluster > 1 and random.random() < 0.5, float(random.choice([0.2, 0.6, 1]))
        return cls(
            method, outputs, labels, p, s, f, cluster, is_uneven, shared, float(random.choice([0, 0, 0.03, 0.2]))
        )


class World:
    """Many trials of one setting at once: a row for each trial, and a column for each output."""

    def __init__(self, setting: Setting, outputs: int, trials: int, random: Generator) -> None:
        pattern = [setting.cluster, setting.cluster, 1 if setting.is_uneven else setting.cluster]
        sizes = np.tile(pattern, max(outputs // sum(pattern), 1))
        self.groups: Groups = np.repeat(np.arange(len(sizes)), sizes)
        self.setting, self.random, self.trials = setting, random, trials
        self.weights = 1 / sizes[self.groups] / len(sizes)
        self.rates = np.where(sizes[self.groups] < setting.cluster, setting.p**3, setting.p)
        self.truth = float(self.weights @ self.rates)
        self.fates, self.moods = self.uniform(), self.uniform()
        self.people = (self.fates < self.rates).astype(np.float64)
        self.verdicts = self.judge(self.people)

    def uniform(self) -> Floats:
        own = self.random.random((self.trials, len(self.groups)))
        if self.setting.cluster == 1:
            return own
        common, sharing = self.random.random((2, self.trials, int(self.groups[-1]) + 1))
        return np.where((sharing < self.setting.shared)[:, self.groups], common[:, self.groups], own)

    def judge(self, people: Floats) -> Floats:
        verdicts = self.moods < self.setting.f + (self.setting.s - self.setting.f) * people
        return np.where(self.random.random(people.shape) < self.setting.missing * (1 - people), np.nan, verdicts)

    def clusters(self) -> Groups | None:
        return self.groups if self.setting.cluster > 1 else None


def own_trials(setting: Setting, trials: int, random: Generator) -> Trials:
    world = World(setting, setting.outputs, trials, random)
    people, strata, truth = world.people, (world.verdicts != 1).astype(np.int64), world.truth
    if setting.method == "pairs":  # a fifth are ties to people, and the judge ties where it would give no verdict
        is_tie = world.uniform() < 0.2
        strata = np.where(np.isnan(world.verdicts) | (is_tie & (world.moods < 0.5)), 1, 2 * strata)
        people, truth = np.where(is_tie, 0.5, people), 0.8 * truth + 0.1
    if 2 * setting.labels >= len(world.groups):
        strata = np.zeros_like(strata)
    ranks = random.random(people.shape)
    drawn = ranks <= np.partition(ranks, setting.labels - 1, axis=1)[:, setting.labels - 1, None]
    estimates = np.zeros(trials)
    for stratum in range(3):
        members = (strata == stratum) * world.weights
        estimates += members.sum(1) * (members * drawn * people).sum(1) / np.maximum((members * drawn).sum(1), 1e-12)

    def is_wrong(i: int) -> bool:
        found = Strata(Sample(strata[i], drawn[i], people[i], world.groups, np.arange(len(world.groups))))
        if not found.shares:
            return found.lower(people[i], ALPHA) > truth
        means = found.means(people[i])
        return found.mixture(means).chance_at_most(truth) <= found.level(means, ALPHA)

    return estimates, is_wrong


def carried_trials(setting: Setting, trials: int, random: Generator) -> Trials:
    run, earlier = (World(setting, size, trials, random) for size in (setting.outputs, setting.labels))
    lenient = np.nan_to_num(earlier.verdicts, nan=1) * earlier.weights
    s, f = (
        (lenient * among).sum(1) / np.maximum(among @ earlier.weights, 1e-12)
        for among in (earlier.people, 1 - earlier.people)
    )

    def is_wrong(i: int) -> bool:
        sides = (Verdicts(each.verdicts[i][:, None], each.clusters()) for each in (run, earlier))
        found = Carried(next(sides), next(sides), earlier.people[i])
        return found.evidence(run.truth) <= ALPHA and found.evidence(0.0) <= ALPHA

    return np.nan_to_num(run.verdicts) @ run.weights - run.truth * s - (1 - run.truth) * f, is_wrong


def difference_trials(setting: Setting, trials: int, random: Generator) -> Trials:
    """The candidate loses a tenth of the baseline's passes."""
    baseline, earlier = (World(setting, size, trials, random) for size in (setting.outputs, setting.labels))
    candidate, truth = baseline.judge((baseline.fates < 0.9 * baseline.rates).astype(np.float64)), -0.1 * baseline.truth

    def is_wrong(i: int) -> bool:
        pair = candidate[i][:, None], baseline.verdicts[i][:, None]
        judged = stats.paired(*pair, (0, 1), FOR_DIFFERENCE * ALPHA, groups=baseline.clusters())
        if (judged.lower or 0) <= truth:  # correcting can only lower it
            return False
        hits = stats.agreement(earlier.people[i], earlier.verdicts[i], FOR_EACH_HIT_RATE * ALPHA, earlier.clusters())
        return (corrected_difference(judged, hits.hit_pass, hits.hit_fail).lower or 0) > truth

    return np.nan_to_num(candidate - baseline.verdicts) @ baseline.weights, is_wrong


METHODS = {"own": own_trials, "carried": carried_trials, "pairs": own_trials, "difference": difference_trials}


def error_rate(setting: Setting, trials: int, random: Generator) -> float:
    """Bounds are dear, so the highest tenth of the estimates all get one, and a random twentieth of the rest. The
    count is weighted to match, which leaves it unbiased."""
    estimates, is_wrong = METHODS[setting.method](setting, trials, random)
    order = np.argsort(-estimates, kind="stable").tolist()
    top, rest = order[: trials // 10], order[trials // 10 :]
    return (sum(map(is_wrong, top)) + 20 * sum(is_wrong(i) for i in rest if random.random() < 0.05)) / trials


def errors(settings: int, trials: int) -> None:
    """The worst of many noisy rates is too high by chance, so each method's worst are simulated anew, at length."""
    shares = {"own": 0.45, "carried": 0.35, "pairs": 0.1, "difference": 0.1}
    for number, (method, share) in enumerate(shares.items()):
        random = default_rng(number)
        drawn = [Setting.at_random(method, random) for _ in range(round(settings * share))]
        rates = {each: error_rate(each, trials, random) for each in drawn}
        clustered, missing = sum(each.cluster > 1 for each in rates), sum(each.missing > 0 for each in rates)
        print(f"{method}: {len(rates)} settings, {clustered} with clusters, {missing} with missing verdicts")
        print(f"  {trials:,} trials each: mean {np.mean(list(rates.values())):.2%}, worst {max(rates.values()):.2%}")
        for each in sorted(rates, key=rates.__getitem__)[-max(len(rates) // 20, 1) :]:
            again = np.mean([error_rate(each, trials, random) for _ in range(10)])
            print(f"  {rates[each]:.2%}, and {again:.2%} in {10 * trials:,} new trials: {each}", flush=True)


def nq301(draws: int) -> None:
    def table(name: str) -> dict[tuple[str, str], dict[str, str]]:
        with (Path(os.environ["PUBLIC_DATA"]) / "nq301" / f"NQ301_{name}.tsv").open(encoding="utf-8") as file:
            return {(row["Question"], row["Model answer"]): row for row in csv.DictReader(file, delimiter="\t")}

    def verdict(reply: str) -> float:
        return float(reply.startswith("Yes")) if re.match("Yes|No", reply) else np.nan

    people, replies = table("human"), table("gpt-4")
    labels = np.array([row["Acceptable?"] == "Yes" for row in people.values()], dtype=np.float64)
    verdicts = np.array([verdict(replies.get(key, {}).get("gpt-4", "")) for key in people])
    each, questions = np.arange(len(labels)), np.unique([key[0] for key in people], return_inverse=True)[1]
    print(
        f"{len(labels):,} answers, {np.isnan(verdicts).sum()} without a plain Yes or No; mean widths of {draws} draws"
    )
    for size in (100, 200):
        random, widths = default_rng(size), dict[str, list[float]]()
        for _ in range(draws):
            drawn = random.permutation(len(labels)) < size
            sample = Sample((verdicts != 1).astype(np.int64), drawn, labels, each, each)
            pair = carried(Verdicts(verdicts[:, None]), Verdicts(verdicts[drawn, None]), labels[drawn], ALPHA)
            for name, found in {
                "labels alone": stats.rate(int(labels[drawn].sum()), 0, size, ALPHA),
                "own labels": own_labels(sample, ALPHA),
                "carried": stats.Interval(None, *pair, ""),
                "labels alone by question": own_labels(sample._replace(strata=0 * each, groups=questions), ALPHA),
                "own labels by question": own_labels(sample._replace(groups=questions), ALPHA),
            }.items():
                widths.setdefault(name, []).append((found.upper or 0) - (found.lower or 0))
        print(f"{size} labels:", ", ".join(f"{name} {np.mean(found):.3f}" for name, found in widths.items()))


def peeking() -> None:
    """Exactly, for labels alone: a true rate at its floor of 0.8, decided anew after every 100 labels."""
    waiting = np.ones(1)  # by the number of passes, the chance that the rule has not passed yet
    for look in range(1, 11):
        waiting = np.convolve(waiting, binom.pmf(np.arange(101), 100, 0.8))
        waiting *= binom.sf(np.arange(len(waiting)) - 1, 100 * look, 0.8) > ALPHA
        print(f"a false PASS by look {look}: {1 - waiting.sum():.1%}")


def alarms(trials: int) -> None:
    """People pass 60% of the outputs. The judge has one hit rate, on passes and failures, changed outputs or not."""
    random, rates = default_rng(0), []
    for labels, changed, hits in product((100, 300, 1000), (0.1, 0.5), (0.8, 0.95)):
        refused = 0
        for _ in range(trials):
            passed, is_hit, is_new = random.random((3, labels)) < np.array([[0.6], [hits], [changed]])
            refused += unlike_hit_rate(1.0 * passed, 1.0 * (passed == is_hit), None, is_new, ALPHA) is not None
        rates.append(refused / trials)
        print(f"{labels} labels, {changed:.0%} on changed outputs, hit rates of {hits}: {rates[-1]:.1%}")
    print(f"mean {np.mean(rates):.1%}, worst {max(rates):.1%}")


def later(trials: int) -> None:
    """Print how often later labels contradict a validation, if the judge is as it was and if it has been fooled."""
    random = default_rng(0)

    def rate(earlier: int, added: int, hits: float, later_hits: float) -> float:
        is_later, found = np.arange(earlier + added) >= earlier, 0
        for _ in range(trials):
            passed = random.random(len(is_later)) < 0.6
            is_hit = random.random(len(is_later)) < np.where(is_later & ~passed, later_hits, hits)
            verdicts = 1.0 * (passed == is_hit)
            labels = passed.astype(np.float64)
            found += unlike_hit_rate(labels, verdicts, None, is_later, ALPHA * FOR_LATER_LABELS) is not None
        return found / trials

    for earlier, added, hits in product((100, 2000), (10, 50, 500), (0.75, 0.95)):
        print(f"{earlier} labels, then {added}, hit rates of {hits}: {rate(earlier, added, hits, hits):.1%}")
    print(f"100 labels, then 50, hit rate on failures from 0.9 to 0.3: {rate(100, 50, 0.9, 0.3):.1%}")


def drift(trials: int) -> None:
    """Print how often the check says that a judge has changed, for judges that only vary and for some that changed."""
    random, labels = np.random.default_rng(0), np.repeat([0.0, 1.0], PER_SIDE)

    def rate(before: Floats, after: Floats) -> float:
        found = 0
        for _ in range(trials):
            earlier, again = (
                (random.random(len(labels)) < before).astype(float),
                (random.random((1 + MORE_ASKINGS, len(labels))) < after).astype(float),
            )
            found += (again[0] != earlier).sum() >= SUSPICIOUS and has_drifted(labels, earlier, again.T)
        return found / trials

    def passing(hits: float) -> Floats:
        return np.where(labels == 1, hits, 1 - hits)

    for hits in (0.99, 0.95, 0.9, 0.8, 0.7, 0.5):
        print(f"unchanged, right in {hits:.0%} of askings: {rate(passing(hits), passing(hits)):.2%}")
    uneven = np.where(np.arange(len(labels)) % 2, labels, 0.5)
    print(f"unchanged, tossing a coin on half the outputs: {rate(uneven, uneven):.2%}")
    for name, after in {
        "everything": 1.0,
        "half of people's failures": np.maximum(labels, np.arange(len(labels)) % 2),
    }.items():
        print(f"right in 95%, then passing {name}: {rate(passing(0.95), after * np.ones(len(labels))):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["errors", "nq301", "peeking", "alarms", "later", "drift"])
    parser.add_argument("--settings", type=int, default=240)
    parser.add_argument("--trials", type=int, default=1000, help="for each setting")
    parser.add_argument("--draws", type=int, default=100, help="of labels from NQ301")
    arguments = parser.parse_args()
    if arguments.study == "errors":
        errors(arguments.settings, arguments.trials)
    elif arguments.study == "peeking":
        peeking()
    elif arguments.study == "drift":
        drift(arguments.trials)
    elif arguments.study == "later":
        later(arguments.trials)
    elif arguments.study == "alarms":
        alarms(arguments.trials)
    else:
        nq301(arguments.draws)
    print(f"{time.process_time():.0f} s of CPU")
