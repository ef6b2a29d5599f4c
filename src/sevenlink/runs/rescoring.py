"""Line up the outputs of one run with the cases of another, so that other evaluators can score them."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from sevenlink.core.values import digest, loads
from sevenlink.records.record import MARK, Record, Records
from sevenlink.records.schemas import SCHEMAS

_CASE_COLUMNS = SCHEMAS["cases"].names


def _input_key(text: str) -> str:
    return digest(loads(text)) if "{" in text else text  # the order of an object's keys does not count


def with_todays_cases(stored: Records, cases: Record) -> dict[str, Record]:
    """Return a stored run's cases, outputs and transcripts, ready to be scored again.

    A case that still has its id and input gets today's expected value and metadata. Any other case loses its outputs,
    since it has no pair, and so does an output in which a secret was masked.
    """
    today = {row[0]: row for row in cases.rows(*_CASE_COLUMNS[:-1])}
    is_kept = bytearray()

    def case_rows() -> Iterator[tuple[Any, ...]]:
        for row in stored["cases"].rows(*_CASE_COLUMNS[:-1]):
            now = today.get(row[0])
            is_kept.append(now is not None and (now[1] == row[1] or _input_key(now[1]) == _input_key(row[1])))
            yield now if now and is_kept[-1] else row

    records = {"cases": Record.write("cases", case_rows())}
    replicates = len(stored["observe"]) // len(is_kept)

    def observations() -> Iterator[tuple[Any, ...]]:
        told = stored["transcript"].rows(MARK) if "transcript" in stored else repeat((None,))
        for number, (row, (is_masked,)) in enumerate(zip(stored["observe"].rows(*SCHEMAS["observe"].names), told)):
            is_usable = (
                is_kept[number // replicates] and not is_masked and not row[SCHEMAS["observe"].names.index(MARK)]
            )
            yield row if is_usable else (*row[:2], None, None, "unusable", "the stored output cannot be scored again")

    records["observe"] = Record.write("observe", map(_padded("observe"), observations()))
    if "transcript" in stored:
        records["transcript"] = Record.write("transcript", stored["transcript"].rows(*SCHEMAS["transcript"].names))
    return records


def with_cases_put_back(cases: Record, stored: Record) -> tuple[Record, set[str]]:
    """Return the cases with the stored ones that were removed or got another input, and the ids of those."""
    today = dict(cases.rows("case_id", "input"))
    gone = {
        row[0]: row
        for row in stored.rows(*_CASE_COLUMNS)
        if row[1] not in (None, today.get(row[0]))
        and (row[0] not in today or _input_key(row[1]) != _input_key(today[row[0]]))
    }
    if not gone:
        return cases, set()
    kept = (row for row in cases.rows(*_CASE_COLUMNS) if row[0] not in gone)
    return Record.write("cases", chain(kept, gone.values())), set(gone)


def _padded(name: str) -> Any:
    width = len(SCHEMAS[name])
    return lambda row: (*row, *[None] * (width - len(row)))


def with_recorded_outputs(cases: Record, source: Record) -> tuple[Record, int]:
    """Return the cases with the recorded outputs of `source`, and the number of cases that it does not have."""
    known = {(case_id, _input_key(text)): value for case_id, text, value in source.rows("case_id", "input", "recorded")}
    lacking = sum((case_id, _input_key(text)) not in known for case_id, text in cases.rows("case_id", "input"))
    rows = ((*row, known.get((row[0], _input_key(row[1])))) for row in cases.rows(*_CASE_COLUMNS[:-1]))
    return Record.write("cases", rows), lacking
