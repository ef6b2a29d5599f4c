"""People's labels, and the samples that were drawn for them. They are evidence, so nothing here is ever pruned."""

from collections.abc import Iterable
from typing import Any

from sevenlink.errors import EvidenceError
from sevenlink.records.record import Record
from sevenlink.store.objects import Store, slug, stamp


def write_checked(store: Store, folder: str, tag: str, record: Record) -> None:
    """The name sorts by age, and holds the digest that `read_checked` compares."""
    store.write(f"{folder}/{stamp()}.{tag}.{record.sha256}.parquet", record.open())


def read_checked(store: Store, path: str, remedy: str) -> list[dict[str, Any]]:
    if (record := Record(store.fetch(path))).sha256 not in path:
        raise EvidenceError("damaged", f"{store.url(path)} is damaged. {remedy}")
    return record.dicts()


class Labels:
    """Those of one criterion of one suite, whichever judge and run they are used with."""

    def __init__(self, store: Store, suite_slug: str, criterion: str) -> None:
        self._store = store
        self._labels, self._samples = (f"labels/{suite_slug}/{slug(criterion)}/{part}" for part in ("given", "drawn"))

    def add(self, run_id: str, rows: Iterable[dict[str, Any]]) -> None:
        write_checked(self._store, self._labels, run_id, Record.of("labels", rows))

    def current(self) -> dict[str, dict[str, Any]]:
        """The latest label of each content."""
        remedy = "Restore it, or delete it and import that label file again."
        imports = (read_checked(self._store, f"{self._labels}/{name}", remedy) for name in self.imports())
        return {row["content"]: row for rows in imports for row in rows}

    def imports(self) -> list[str]:
        return self._store.names(self._labels)

    def add_sample(self, run_id: str, seed: int, outputs: dict[str, str]) -> None:
        """`outputs` has the case id of each content."""
        sample = {"run_id": run_id, "seed": seed, "outputs": outputs}
        self._store.write_json(f"{self._samples}/{stamp()}.{run_id}.json", sample)

    def samples(self) -> list[dict[str, Any]]:
        """Oldest first."""
        return [self._store.read_json(f"{self._samples}/{name}") for name in self._store.names(self._samples)]
