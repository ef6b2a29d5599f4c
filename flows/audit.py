"""Define the audit as a Prefect flow that can be scheduled. Its entry point is sevenlink.flows.audit:audit."""

from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import State
from prefect.events import emit_event
from prefect.states import Completed, Failed

from sevenlink.core.display import printable
from sevenlink.errors import SevenlinkError
from sevenlink.evidence.verification import Verification
from sevenlink.flows import events
from sevenlink.report.text.evidence import audit_lines, tally
from sevenlink.store.objects import Store
from sevenlink.verify import audit as auditing

FAILED = "sevenlink.audit.failed"

_LINES = 500  # how many of the table's last lines are shown, since the problems are there


@flow(name="audit", persist_result=False)
def audit(
    store: str | None = None,
    public_key: str | list[str] | None = None,
    suite: str | None = None,
    since: str | None = None,
    until: str | None = None,
    signoff_key: str | list[str] | None = None,
    strict: bool = False,
) -> State[Any]:
    """Verify every bundle in a store. The flow run fails if any does not verify. Nothing is written to the store.

    Args:
        store: A folder or fsspec URL. The default is SEVENLINK_STORE where the flow runs.
        public_key: One or more keys, as paths or PEM text. Every bundle must be signed by one of them.
        suite: Only this suite's runs.
        since: Only runs from this date, time (UTC) or age, such as 7d.
        until: Only runs up to and including this date, time or age.
        signoff_key: The public keys whose sign-offs count. The default is `public_key`.
        strict: Fail on any finding, too.
    """
    if events.flow_run().deployment_id:
        events.omit_tracebacks_of_states()
    keys, signoff_keys = ([given] if isinstance(given, str) else given for given in (public_key, signoff_key))
    try:
        found = auditing.audit(Store(store), keys, suite, since, until, signoff_keys, strict=strict)
    except SevenlinkError as error:
        return _failed(events.error_message(error), [], suite)
    code_block = "\n".join(f"    {printable(line)}" for line in audit_lines(found)[-_LINES:])
    create_markdown_artifact(code_block, key="sevenlink-audit", description=tally(found))
    if found.exit_code:
        return _failed(tally(found), found.problems, suite)
    return Completed(message=tally(found), data=found.data())


def _failed(message: str, problems: list[Verification], suite: str | None) -> State[Any]:
    suites = [suite] if suite else sorted({row.suite for row in problems if row.suite})
    payload = {"headline": message, "suites": suites[:20], "bundles": [row.bundle for row in problems[:20]]}
    emit_event(FAILED, {"prefect.resource.id": "sevenlink.audit"}, payload=payload)
    return Failed(message=message)
