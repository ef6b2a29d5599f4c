"""Make a stored run's HTML report."""

from sevenlink.api.stored_runs import open_run
from sevenlink.evidence.signoffs import with_signoffs
from sevenlink.records.spec import Spec
from sevenlink.report.page import page
from sevenlink.store.objects import Store


def html_report(reference: str, *, store: str | None = None) -> tuple[str, bytes]:
    """The run's id, and its page."""
    summary, bundle = open_run(opened := Store(store), reference)
    if bundle is None:
        return summary.run_id, page(summary, Spec(), {}, {}, [])
    trend = with_signoffs(opened, bundle.document("trend"))
    html = page(summary, bundle.spec(), bundle.records(), bundle.statement()["predicate"], trend)
    return summary.run_id, html
