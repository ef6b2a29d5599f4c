"""What the command line and Python callers do. A use case is a module here, and an import line below.

A module is imported when one of its functions is first used, so that commands which only read start quickly. No module
may have the name of a function, which it would hide.
"""

# mypy: implicit-reexport
# ruff: noqa: F401

import re
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sevenlink.api.baselines import baseline_log, set_baseline
    from sevenlink.api.browsing import later_decisions, pair_runs, registered_runs, stored_run, suites_of_variants
    from sevenlink.api.case_export import export_cases
    from sevenlink.api.choosing import find_run, gate_chosen
    from sevenlink.api.comparison import compare, import_results
    from sevenlink.api.deployments import deploy, serve
    from sevenlink.api.diagnosis import diagnose, diagnose_under
    from sevenlink.api.examples import example_names, write_example
    from sevenlink.api.exporting import export
    from sevenlink.api.gating import gate
    from sevenlink.api.history import suite_history
    from sevenlink.api.inspection import bundle_contents, case_details, link_rows, run_summary, troubled_cases
    from sevenlink.api.judges import validate_judge
    from sevenlink.api.keys import keygen
    from sevenlink.api.labels import (
        draw_sample,
        export_labels,
        import_labels,
        sample_members,
        store_label,
        withdraw_label,
    )
    from sevenlink.api.listing import list_runs
    from sevenlink.api.pruning import prune
    from sevenlink.api.rankings import rank
    from sevenlink.api.reports import html_report
    from sevenlink.api.retention import erase, expire
    from sevenlink.api.running import plan, run, run_suite
    from sevenlink.api.schemas import suite_schema
    from sevenlink.api.signing_off import signoff
    from sevenlink.api.suite_status import status
    from sevenlink.api.sweeping import sweep
    from sevenlink.api.triggering import trigger
    from sevenlink.api.trying import try_cases
    from sevenlink.api.verification import audit, verify
else:

    def __getattr__(name):
        """Carry out the import line above that has this name."""
        source = Path(__file__).read_text("utf-8")
        for module, names in re.findall(r"from (sevenlink\.api\.\w+) import (\([^)]*|.*)", source):
            if name in re.findall(r"\w+", names):
                return getattr(import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
