"""The functions that the command line, the viewer and Python callers use, one for each use case.

A module is imported when one of its functions is first used, so that commands which only read start quickly. To add a
function, list it in `_FUNCTIONS`, and import it below for the type checker. No module may have the name of a function,
because the module would hide the function.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING

_FUNCTIONS = {
    "approvals": ["baseline_log", "set_baseline", "signoff"],
    "deciding": ["compare", "import_results"],
    "deployments": ["deploy", "serve", "trigger"],
    "diagnosis": ["diagnose", "diagnose_under"],
    "evidence": ["audit", "keygen", "verify"],
    "exports": ["export", "export_cases", "export_runs", "html_report"],
    "releases": ["gate", "release"],
    "labels": [
        "check_signing",
        "draw_sample",
        "export_labels",
        "import_labels",
        "label_author",
        "label_status",
        "open_sample",
        "settle_label",
        "try_rubric",
        "validate_judge",
    ],
    "listing": ["find_run", "list_runs", "status", "suite_history"],
    "rankings": ["rank", "rank_complete", "sweep"],
    "retention": ["erase", "expire", "prune"],
    "running": ["plan", "run", "run_suite", "try_cases"],
    "stored_runs": [
        "bundle_contents",
        "case_details",
        "later_decisions",
        "link_rows",
        "newest_of_variants",
        "pair_runs",
        "registered_runs",
        "run_summary",
        "stored_baseline",
        "stored_run",
        "suites_of_variants",
        "troubled_cases",
    ],
}

if TYPE_CHECKING:
    from sevenlink.api.approvals import baseline_log, set_baseline, signoff
    from sevenlink.api.deciding import compare, import_results
    from sevenlink.api.deployments import deploy, serve, trigger
    from sevenlink.api.diagnosis import diagnose, diagnose_under
    from sevenlink.api.evidence import audit, keygen, verify
    from sevenlink.api.exports import export, export_cases, export_runs, html_report
    from sevenlink.api.labels import (
        check_signing,
        draw_sample,
        export_labels,
        import_labels,
        label_author,
        label_status,
        open_sample,
        settle_label,
        try_rubric,
        validate_judge,
    )
    from sevenlink.api.listing import find_run, list_runs, status, suite_history
    from sevenlink.api.rankings import rank, rank_complete, sweep
    from sevenlink.api.releases import gate, release
    from sevenlink.api.retention import erase, expire, prune
    from sevenlink.api.running import plan, run, run_suite, try_cases
    from sevenlink.api.stored_runs import (
        bundle_contents,
        case_details,
        later_decisions,
        link_rows,
        newest_of_variants,
        pair_runs,
        registered_runs,
        run_summary,
        stored_baseline,
        stored_run,
        suites_of_variants,
        troubled_cases,
    )
else:

    def __getattr__(name):
        for module, functions in _FUNCTIONS.items():
            if name in functions:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
