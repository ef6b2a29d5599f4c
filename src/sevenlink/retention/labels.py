"""Rewrites files of labels and validations without some rows or texts, since the rest is people's work."""

from collections.abc import Set
from contextlib import suppress
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.errors import EvidenceError
from sevenlink.evidence.trust import trusting
from sevenlink.records.record import Record
from sevenlink.retention.removal import Report
from sevenlink.store.objects import Store
from sevenlink.store.sealed import SEAL
from sevenlink.store.segments import to_parquet

FOLDERS = ("labels", "validations")

_TEXTS = ("input", "expected", "context", "output", "note", "reason")


class LabelFiles:
    """Replaces label files. A sealed file needs a key that trusts it, or signing runs would lose its other labels."""

    def __init__(self, store: Store, sign_key: str | None) -> None:
        self._store, self._signing = store, trusting(store, sign_key)
        self._seals: dict[str, list[str]] = {}
        for name in store.sizes("seals"):
            self._seals.setdefault(name.partition("/")[2].removesuffix(SEAL), []).append(f"seals/{name}")

    def obstacle(self, path: str) -> str | None:
        """Return why a file cannot be replaced, or None if it can."""
        if path not in self._seals:
            return None
        if self._signing.trust:
            with suppress(FileNotFoundError, EvidenceError):
                self._signing.read(path)
                return None
        advice = "Give --sign-key, and name any other signer in SEVENLINK_TRUST."
        return f"{self._store.url(path)} holds signed labels, so it was left as it is. {advice}"

    def replace(self, path: str, table: Any) -> None:
        """Put these rows in a file's place. The name keeps its time stamp, so later labels still override them."""
        if table:
            rest, writer = Record(BytesIO(to_parquet(table))), self._signing if path in self._seals else self._store
            writer.write(f"{path.rsplit('.', 2)[0]}.{rest.sha256}.parquet", rest.open())
        for each in (path, *self._seals.get(path, ())):
            self._store.delete(each)


def expire_texts(store: Store, run_ids: Set[str], sign_key: str | None, report: Report) -> None:
    """Remove what labels and validations quote of these runs. The verdicts stay, by the digest of their output."""
    files, contents = LabelFiles(store, sign_key), set[str]()
    for folder in FOLDERS:  # labels come first, since only they name the run of a content
        for path in (f"{folder}/{name}" for name in store.sizes(folder) if name.endswith(".parquet")):
            record = Record(store.fetch(path))
            if record.sha256 not in path:
                report.unresolved.append(f"{store.url(path)} is damaged, so it was left as it is.")
                continue
            table = record.table()
            column, wanted = ("run_id", run_ids) if folder == "labels" else ("content", contents)
            is_expired = pc.is_in(table[column], pa.array(wanted, pa.string()))
            expired = table.filter(is_expired)
            contents.update(expired["content"].to_pylist())
            quoting = [name for name in _TEXTS if name in table.column_names and expired[name].drop_null()]
            obstacle = files.obstacle(path) if quoting else None
            if obstacle:
                report.unresolved.append(obstacle)
            elif quoting:
                report.other_files[folder] = report.other_files.get(folder, 0) + 1
                if report.is_done:
                    files.replace(path, _blanked(table, quoting, is_expired))
    if "labels" in report.other_files:
        report.notes.append("A judge cannot be checked again on labels without text. Label a new sample.")


def _blanked(table: Any, columns: list[str], rows: Any) -> Any:
    for name in columns:
        table = table.set_column(table.column_names.index(name), name, pc.if_else(rows, None, table[name]))
    return table
