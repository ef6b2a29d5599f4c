"""Run a suite, or say what a run would do."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sevenlink.engine.job import Options
from sevenlink.engine.state import Progress
from sevenlink.flows import dry_run
from sevenlink.flows.launch import launch
from sevenlink.runs.attempt import attempt_noted
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary


def run(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
    trust: Sequence[str | Path] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    stop_early: bool | None = None,
    variant: str | None = None,
) -> Summary:
    """Take a suite, or the path of a suite file, through the seven links.

    A wrong suite raises ConfigError before anything runs. Whatever happens after that is in the summary's status.
    `direct` runs without Prefect; its default is SEVENLINK_DIRECT. `system_version` stands in place of the suite's
    system.version, and `system_config` sets values in its system.config. `stop_early` stands in place of its
    gate.stop_early. `variant` names one of its variants. A run with `sign_key` takes from the store only what that key,
    or one of the public keys in `trust`, signed.
    """
    return run_suite(
        suite,
        store=store,
        direct=direct,
        fresh=fresh,
        baseline=baseline,
        sign_key=sign_key,
        trust=trust,
        system_version=system_version,
        system_config=system_config,
        stop_early=stop_early,
        variant=variant,
    )


def run_suite(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
    trust: Sequence[str | Path] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    stop_early: bool | None = None,
    variant: str | None = None,
    dask: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Summary:
    """Run a suite as `run` does, with two options that only the command line offers: `dask` and `progress`."""
    options = Options(
        fresh,
        baseline,
        None if sign_key is None else str(sign_key),
        progress=progress,
        trust=tuple(map(str, trust)),
        dask=dask,
        variant=variant,
        stop_early=stop_early,
    )
    make_job = partial(dry_run.checked_job, suite, store, options, system_version, system_config)
    with attempt_noted(suite, store, system_version, variant, system_config):
        return launch("evaluate", make_job, direct=is_direct(direct))


def plan(
    suite: str,
    *,
    store: str | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Return which links a run of the suite would execute, why, and how many calls it would make. Nothing is called."""
    options = Options(fresh, baseline, variant=variant)
    return dry_run.plan(dry_run.checked_job(suite, store, options, system_version, system_config))


def is_direct(direct: bool | None) -> bool:
    """Return whether to run without Prefect: `direct` if it is given, and otherwise SEVENLINK_DIRECT."""
    return os.environ.get("SEVENLINK_DIRECT", "").lower() not in ("", "0", "false") if direct is None else direct
