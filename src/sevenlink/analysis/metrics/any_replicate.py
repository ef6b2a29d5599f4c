"""`any_replicate`: pass@k, the chance that a case passes in at least one of k trials."""

from math import comb

from sevenlink.analysis.metrics.every_replicate import EveryReplicate


class AnyReplicate(EveryReplicate):
    def chance(self, passes: int, trials: int, k: int) -> float:
        """Chen and others (2021), "Evaluating large language models trained on code", equation 1."""
        return (comb(trials, k) - comb(trials - passes, k)) / comb(trials, k)
