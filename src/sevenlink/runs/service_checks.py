"""Check that a service which the baseline commit calls is not running today's change.

The earlier commit's copy has only the client. If the change is in the service, both sides would show it alike.
"""

from sevenlink.engine.job import Job
from sevenlink.runs.changed_files import (
    edited_jobs,
    has_same_code,
    other_changed_files,
    used_files,
)
from sevenlink.runs.gateways import NAME_THE_SERVICE, only_the_clients
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.tracked_files import among
from sevenlink.store.nodes import Node
from sevenlink.systems import System
from sevenlink.usercode.footprint import BACKEND, CONNECTION


def check_service_is_unchanged(job: Job, checkout: OldCheckout) -> None:
    """Raise CannotRun if one of the `system.service_files` has changed, or a job that may start that service has."""
    suite = job.declared()
    if not suite.system.service_files:
        return
    if changed := among(suite.root, suite.system.service_files, checkout.top, checkout.changed_files):
        raise CannotRun(f"it calls today's service, and {min(changed)} of that service has changed")
    if changed := edited_jobs(checkout):
        raise CannotRun(f"it calls today's service, which {min(changed)} may now start in another way")


def check_calls_no_changed_service(job: Job, system: System, old: Node, candidate: Node, checkout: OldCheckout) -> None:
    """Raise CannotRun if the earlier commit's `system` calls a service that may be built from a changed file.

    Unless the suite lists `service_files`, every changed file is suspected, even one that the system uses itself. There
    are two exceptions. One is an edit to the comments of the system's own code. The other is for a service that may be
    just a model (see `gateways.only_the_clients`). `old` and `candidate` are the observe nodes of the two sides.
    """
    if job.declared().system.service_files is not None or not _calls_a_service(system, old):
        return
    used, is_backend = used_files(job, checkout, old, candidate), BACKEND in _unseen(old)
    indexed = "docs" if is_backend else ""  # a search service may be built from the documentation
    suspects = other_changed_files(job, checkout, also_in=indexed) | edited_jobs(checkout)
    suspects -= {name for name in suspects & used if has_same_code(checkout, name)}
    if suspects and not is_backend:
        suspects -= only_the_clients(job, checkout, used)
    if suspects:
        raise CannotRun(f"it calls a service, which may be built from today's {min(suspects)}. {NAME_THE_SERVICE}")


def _calls_a_service(system: System, observed: Node) -> bool:
    """Return whether the system called a service, or used the network without calling a model, in `observed`."""
    ways = _unseen(observed)
    return system.calls_a_service(ways) or (CONNECTION in ways and "models" not in observed.facts)


def _unseen(observed: Node) -> set[str]:
    return {way for each in observed.footprints.values() for way in each["unseen"]}
