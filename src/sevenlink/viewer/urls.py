"""Builds the URL of each page of the viewer. A URL holds everything that selects what its page shows."""

from urllib.parse import quote, urlencode

from sevenlink.report.html.case_index import Filter


def with_query(address: str, /, **query: object) -> str:
    """Return a URL with the given parameters added to its query. Empty values are left out."""
    given = {name: value for name, value in query.items() if value}
    return f"{address}{'&' if '?' in address else '?'}{urlencode(given, doseq=True)}" if given else address


def _named(folder: str, name: str, /, **query: object) -> str:
    """Return the URL of the item `name` under `folder`.

    A name that is only dots or is not printable goes in the query, because a browser rewrites `.` and `..` in a path,
    and no route matches a line break.
    """
    if name.strip(".") and name.isprintable():
        return with_query(f"{folder}/{quote(name, safe='')}", **query)
    return with_query(f"{folder}/-", name=name, **query)


def suite(name: str, **query: object) -> str:
    return _named("/suites", name, **query)


def run(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def cases(run_id: str, wanted: Filter | None = None, **query: object) -> str:
    return with_query(f"{run(run_id)}/cases", **(wanted or Filter())._asdict(), **query)


def case(run_id: str, case_id: str, wanted: Filter | None = None, **query: object) -> str:
    return _named(f"{run(run_id)}/cases", case_id, **(wanted or Filter())._asdict(), **query)


def compare(run_id: str, against: str | None = None) -> str:
    return with_query(f"{run(run_id)}/compare", against=against)


def labels(run_id: str, criterion: str, **query: object) -> str:
    return _named(f"{run(run_id)}/labels", criterion, **query)


def validation(run_id: str, criterion: str, **query: object) -> str:
    return _named(f"{run(run_id)}/validation", criterion, **query)


def disputes(run_id: str, criterion: str) -> str:
    return _named(f"{run(run_id)}/disputes", criterion)
