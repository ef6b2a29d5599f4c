"""Checks what observations can be checked against: a transcript's counts, and recorded values in the cases."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from sevenlink.calls.details import Details
from sevenlink.calls.stage import CallError
from sevenlink.core.secrets import MASK
from sevenlink.core.values import clip
from sevenlink.systems.recorded import RecordedSystem, per_replicate
from sevenlink.systems.results import details_of, transcript_of
from sevenlink.verify.contents import Contents, path_of

_REPLAYED = ("output", "input_tokens", "output_tokens", "cost", "latency_ms")


def check_transcripts(contents: Contents, arm: str) -> None:
    """A row per observation, whose counts are those of its messages."""
    if (record := contents.records.get(f"{arm}transcript")) is None:
        return
    path, observed = path_of(f"{arm}transcript"), contents.records.get(f"{arm}observe")
    is_aligned = observed is not None and len(observed) == len(record)
    if not is_aligned or record.table("case_id", "replicate") != observed.table("case_id", "replicate"):  # type: ignore[union-attr]
        raise contents.wrong(path, "its rows are not those of the observations")
    for case_id, messages, calls, turns, mark in record.rows("case_id", "messages", "tool_calls", "turns", "masked"):
        place = f"case {clip(case_id, 60)!r}"
        if mark is not None:
            contents.require(mark and MASK in (messages or ""), path, "a row is marked as masked, and holds no mask")
            continue
        try:
            wanted = details_of(transcript_of(messages))
        except CallError as error:
            raise contents.wrong(path, f"{place}: {error}") from None
        found = {"turns": turns, "tool_calls": calls or 0}
        if found != (counted := {"turns": wanted.turns, "tool_calls": wanted.tool_calls or 0}):
            contents.same(path, place, found, counted, "its messages give")


def check_recorded(contents: Contents) -> None:
    """A recorded system's observations are what the cases record holds."""
    if contents.suite is None or "recorded" not in contents.suite.system or "observe" not in contents.records:
        return
    kind, records = RecordedSystem.model_validate(contents.suite.system["recorded"]), contents.records
    has_trials = bool(contents.bundle.document("suite").get("dataset", {}).get("replicate"))
    recorded = chain.from_iterable(
        per_replicate(text, contents.suite.replicates, has_trials=has_trials)
        for (text,) in records["cases"].rows("recorded")
    )
    transcripts: Iterator[tuple[Any, ...]] = repeat((None,))
    if "transcript" in records:
        transcripts = records["transcript"].rows("messages")
    for (case_id, *found), (messages,), text in zip(
        records["observe"].rows("case_id", *_REPLAYED), transcripts, recorded
    ):
        if found[0] is None or (found[0] == text and isinstance(kind.recorded_field, str)):
            continue
        place = f"case {clip(case_id, 60)!r}"
        try:
            answer = kind.replay(text)
        except CallError as error:
            raise contents.wrong(path_of("observe"), f"{place} has an output, though {error}") from None
        details = Details.unpacked(answer.details)
        wanted = (answer.text, answer.input_tokens, answer.output_tokens, answer.cost, details.latency_ms)
        for name, stored, value in zip((*_REPLAYED, "messages"), (*found, messages), (*wanted, details.messages)):
            if stored != value and MASK not in str(stored):
                path = path_of("transcript" if name == "messages" else "observe")
                contents.same(path, f"{place}: {name}", stored, value, "the cases record")
