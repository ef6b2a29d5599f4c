"""People's labels, and the samples that were drawn for them. They are evidence, so nothing here is ever pruned."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sevenlink.errors import EvidenceError
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion
from sevenlink.store.objects import Store, slug, stamp


def write_checked(store: Store, folder: str, tag: str, record: Record) -> None:
    """The name sorts by age, and holds the digest that `read_checked` compares."""
    store.write(f"{folder}/{stamp()}.{tag}.{record.sha256}.parquet", record.open())


def read_checked(store: Store, path: str, name: str, remedy: str) -> list[dict[str, Any]]:
    if (record := Record(store.fetch(path), name)).sha256 not in path:
        raise EvidenceError("damaged", f"{store.url(path)} is damaged. {remedy}")
    return record.dicts()


class Labels:
    """Those of one criterion of one suite, whichever judge and run they are used with."""

    def __init__(self, store: Store, suite_slug: str, criterion: Criterion) -> None:
        self._store, self._criterion = store, criterion
        self._labels, self._samples = (
            f"labels/{suite_slug}/{slug(criterion.name)}/{part}" for part in ("given", "drawn")
        )

    def add(self, run_id: str, rows: Iterable[dict[str, Any]]) -> None:
        write_checked(self._store, self._labels, run_id, Record.of("labels", rows))

    def latest(self) -> dict[str, dict[str, Any]]:
        """The last word on each content. A grade is cut at today's mark, and a withdrawn label is None."""
        remedy = "Restore it, or delete it and import that label file again."
        paths = [f"{self._labels}/{name}" for name in self.imports()]  # the viewer writes one for each label
        with ThreadPoolExecutor(1 if self._store.is_local else 16) as pool:
            imports = pool.map(lambda path: read_checked(self._store, path, "labels", remedy), paths)
            latest = {row["content"]: row for rows in imports for row in rows}
        for row in latest.values():
            if row["score"] is not None and tuple(row["scale"]) == self._criterion.range:
                row["label"] = self._criterion.reaches_mark(row["score"])
        return latest

    def current(self) -> dict[str, dict[str, Any]]:
        return {content: row for content, row in self.latest().items() if row["label"] is not None}

    def imports(self) -> list[str]:
        return self._store.names(self._labels)

    def add_sample(self, run_id: str, outputs: dict[str, str], draw: dict[str, Any]) -> str:
        """`outputs` has the case id of each content that is to be labelled. Returns the sample's name."""
        name = f"{stamp()}.{run_id}"
        self._store.write_json(f"{self._samples}/{name}.json", {"run_id": run_id, "outputs": outputs, **draw})
        return name

    def samples(self) -> list[dict[str, Any]]:
        """Oldest first. Those of format 1 have no `population` and no `members`."""
        return [
            self._store.read_json(f"{self._samples}/{name}") | {"name": name.removesuffix(".json")}
            for name in self._store.names(self._samples)
        ]
