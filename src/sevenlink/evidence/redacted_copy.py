"""Makes and reads a bundle's redacted copy, which has the scores and decisions but no content of the cases.

Content means text such as inputs and outputs. The copy consists of a summary, a statement that can be signed, and
tables with only the columns that are declared free of content. It lies inside the bundle, in the files `data/twin.*`,
and can be exported as a bundle of its own.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from sevenlink import __version__
from sevenlink.errors import ConfigError
from sevenlink.evidence.aliases import Aliases
from sevenlink.evidence.bundle import REDACTED_TYPE, Bundle, document_digests, tag_files, wording
from sevenlink.evidence.signing import (
    Keys,
    envelope,
    statement,
    subjects_of,
    to_json,
)
from sevenlink.records.record import CaseAttribute, Record, Records
from sevenlink.records.schemas import DECLARED, SCHEMAS
from sevenlink.records.spec import Spec
from sevenlink.records.without_content import OPEN_FIELDS, RECORD_FIELDS, stored_summary
from sevenlink.store.bag import ENVELOPE, MANIFEST, STATEMENT, TAG_MANIFEST
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status

_PART_ROWS = 100_000

PREFIX = "data/twin."
REDACTED_STATEMENT, REDACTED_ENVELOPE, REDACTED_SUMMARY = (
    PREFIX + name for name in (STATEMENT, ENVELOPE, "summary.json")
)
REDACTED_SPEC = f"{PREFIX}spec.json"  # only in a copy with aliases
SHARED_DOCUMENTS = ("policy", "spec")
CACHED_FROM = 10_000  # cases

_CACHED = "twin_"  # the prefix of the cached tables' names
_OPEN_PREDICATE = ("system", "packages", "git", "preceding", "findings")


def tables_of(summary: dict[str, Any], aliases: Aliases, records: Records, salt: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the redacted table of each record that holds content, such as inputs or outputs.

    A redacted table has the same rows as its record. Content becomes null. Each id becomes `salt` plus a serial number.
    The table gains a column for each of the run's case attributes that applies to the record.

    Each table is an iterator of parts, to save memory. Only ids and attributes are held for all rows at once. A record
    without content or aliases is skipped, because the redacted copy uses the bundle's own file.
    """
    attributes, stand_ins = _attributes(summary, aliases), _StandIns(salt)
    for name in SCHEMAS:
        has_aliases = bool(aliases) and name in RECORD_FIELDS.values() and "slice" in DECLARED[name].open
        if (record := records.get(name)) is None or not (DECLARED[name].is_content or has_aliases):
            continue
        whole = {column: stand_ins.of(record.table(column)[column]) for column in DECLARED[name].ids}
        for column, fact in attributes.items():
            if name in fact.records:
                values = pa.chunked_array([aliases.in_attribute(fact, fact.of(record))])
                whole[column] = stand_ins.of(values) if fact.is_id else values
        if has_aliases:
            rows = [aliases.in_row(row) for row in record.dicts()]
            for column in {"slice", "note"}.intersection(DECLARED[name].open):
                whole[column] = pa.array([row[column] for row in rows], pa.string())
        yield name, _parts(name, record, whole)


def _parts(name: str, record: Record, whole: dict[str, Any]) -> Iterator[Any]:
    rows, shown = len(record), DECLARED[name].open
    for start in range(0, rows or 1, _PART_ROWS):
        size = min(_PART_ROWS, rows - start)
        kept = record.part(start, size, *shown) if shown else {}
        columns = {
            field.name: kept[field.name] if field.name in shown else pa.nulls(size, field.type)
            for field in SCHEMAS[name]
        }
        yield pa.table(columns | {column: values.slice(start, size) for column, values in whole.items()})


class _StandIns:
    """Replaces each id of a case or group by a stand-in, which is a random prefix (the salt) and a serial number.

    It works on Arrow columns of text or of lists of text. Unlike a digest, a stand-in cannot be used to confirm a guess
    at the id.
    """

    def __init__(self, salt: str) -> None:
        self._salt, self._known = salt, pa.array([], pa.string())
        self._first: tuple[Any, Any] | None = None  # the cases' ids, which records repeat, and their stand-ins

    def of(self, column: Any) -> Any:
        import pyarrow.compute as pc

        if pa.types.is_list(column.type):
            lists = column.combine_chunks()
            values = self.of(pa.chunked_array([lists.values])).combine_chunks()
            return pa.ListArray.from_arrays(lists.offsets, values, type=lists.type, mask=lists.is_null())
        if column.null_count == len(column):
            return column
        if self._first and (times := len(column) // len(self._first[0])):
            ids, theirs = (pa.chunked_array(each.chunks * times) for each in self._first)
            if column.equals(ids):
                return theirs
        encoded = pa.chunked_array([self._known, *column.chunks], pa.string()).dictionary_encode()
        numbers = pa.chunked_array([chunk.indices for chunk in encoded.chunks])[len(self._known) :]
        self._known = encoded.chunks[-1].dictionary
        stand_ins = pc.binary_join_element_wise(self._salt, pc.add(numbers, 1).cast(pa.string()), "-")
        self._first = self._first or (column, stand_ins)
        return stand_ins


def is_decided(summary: dict[str, Any]) -> bool:
    return bool(summary["status"] == Status.COMPLETE and summary["kind"] != "diagnosis")


def _attributes(summary: dict[str, Any], aliases: Aliases) -> dict[str, CaseAttribute]:
    return aliases.attributes() if is_decided(summary) else {}


def aliased_documents(aliases: Aliases) -> dict[str, Any]:
    """Return the redacted copy's own policy and spec by name, or `{}` if it needs no alias and shares the bundle's."""
    if not aliases:
        return {}
    return {
        "policy": aliases.spec.policy.settings(),
        "spec": aliases.spec.model_dump(mode="json", exclude_defaults=True),
    }


def redacted_predicate(predicate: dict[str, Any], salt: str) -> dict[str, Any]:
    """Return the facts about a run that go into the redacted copy's in-toto statement.

    `predicate` holds the facts in the full bundle's statement. Only the fields without content are kept. A node keeps
    only its link and version, because its settings can hold prompts. `salt` is added as a field. It is the random
    prefix of the ids in the redacted tables. `aliases` is absent from the copies that left common values readable.
    """
    return {name: predicate.get(name) for name in _OPEN_PREDICATE} | {
        "run": {name: value for name, value in predicate["run"].items() if name in OPEN_FIELDS},
        "nodes": [{"link": node["link"], "version": node["version"]} for node in predicate["nodes"]],
        "salt": salt,
        "aliases": "all",
    }


def redacted_documents(
    store: Store,
    documents: dict[str, Any],
    spec: Spec,
    records: Records,
    predicate: dict[str, Any],
    sign_key: str | None,
) -> dict[str, bytes]:
    """Return the files that the redacted copy adds to a bundle, by their names in `data/`.

    They are the redacted tables, the redacted summary, their statement and, with `sign_key`, its signature.
    `documents`, `records` and `predicate` are those of the full bundle.
    """
    aliases = Aliases(spec, records)
    tables = _tables(store, documents["summary"], aliases, records)
    files = {f"{name.removeprefix(_CACHED)}.parquet": table.read() for name, table in tables.records.items()}
    files["summary.json"] = to_json(aliases.in_summary(stored_summary(documents["summary"])))
    files |= {f"{name}.json": to_json(each) for name, each in aliased_documents(aliases).items()}
    digests = {f"data/{name}.parquet": record.sha256 for name, record in records.items()}
    digests |= document_digests({name: documents[name] for name in SHARED_DOCUMENTS}) | document_digests(files)
    stated = statement(
        dict(sorted(digests.items())), redacted_predicate(predicate, tables.facts["salt"]), REDACTED_TYPE
    )
    files[STATEMENT] = to_json(stated)
    if sign_key:
        files[ENVELOPE] = envelope(files[STATEMENT], sign_key)
    return {PREFIX.removeprefix("data/") + name: content for name, content in files.items()}


def _tables(store: Store, summary: dict[str, Any], aliases: Aliases, records: Records) -> Node:
    """Return a node whose records are a run's redacted tables.

    The node's `facts["salt"]` is the random prefix of the ids in the tables. A run of at least `CACHED_FROM` cases
    loads the node from the cache, or else builds it and caches it. A smaller run always builds it, because the requests
    to the store would take longer than building.
    """
    facts = [each.name for each in _attributes(summary, aliases).values()]
    config = {"release": __version__, "code": wording(), "facts": facts, **aliased_documents(aliases)}
    node = Node("twin", 2, config, records)
    is_large = len(records.get("cases", ())) >= CACHED_FROM
    if is_large and node.load(store, bool, lambda _: None):
        return node
    salt = os.urandom(4).hex()
    node.made_by, node.facts["salt"] = summary["run_id"], salt
    tables = tables_of(summary, aliases, records, salt)
    node.records = {_CACHED + name: _parquet(parts, salt) for name, parts in tables}
    if is_large:
        node.save(store)
    return node


def _parquet(parts: Iterator[Any], salt: str) -> Record:
    """Write the parts of a redacted table to one Parquet record in memory, and return that record.

    Columns of anonymised ids, which are recognised by their prefix `salt`, use delta encoding. That packs serial
    numbers far better than a dictionary does.
    """
    first, sink = next(parts), BytesIO()
    texts = [name for name in first.schema.names if first[name].type == pa.string() and len(first)]
    serial = [name for name in texts if str(first[name][0].as_py()).startswith(salt)]
    with pq.ParquetWriter(
        sink,
        first.schema,
        compression="zstd",
        write_statistics=False,
        use_dictionary=[name for name in first.schema.names if name not in serial],
        column_encoding=dict.fromkeys(serial, "DELTA_BYTE_ARRAY"),
    ) as writer:
        for part in chain([first], parts):
            writer.write_table(part)
    return Record(sink)


class _Subject(BaseModel):
    name: str


class _Listing(BaseModel):
    subject: list[_Subject]


def has_redacted_copy(bundle: Bundle) -> bool:
    return REDACTED_STATEMENT in bundle.digests


def redacted_paths(bundle: Bundle) -> dict[str, str]:
    """Map each path in the exported redacted copy's `data/` to the path of that file inside the bundle."""
    own = {
        each.name: each.name.replace("data/", PREFIX, 1) for each in bundle.parsed(REDACTED_STATEMENT, _Listing).subject
    }
    return {name: path if path in bundle.digests else name for name, path in own.items()}


def files_without_content(bundle: Bundle) -> set[str]:
    """Return the paths of the files that stay when a bundle's content is removed: its redacted copy and manifests."""
    kept = {"bagit.txt", "bag-info.txt", MANIFEST, TAG_MANIFEST, REDACTED_STATEMENT, *redacted_paths(bundle).values()}
    return kept | ({REDACTED_ENVELOPE} & bundle.digests.keys())


def redacted_bag(bundle: Bundle) -> dict[str, Record]:
    """Return the files of a bundle's redacted copy, arranged as a bundle of their own for export.

    The files are keyed by their paths, and the tag manifest comes last. Raises ConfigError for a bundle of format 1,
    which has no redacted copy.
    """
    if not has_redacted_copy(bundle):
        raise ConfigError(
            "no_twin",
            f"{bundle.folder.url()} is of format 1, whose signed files mix scores with text. Decide again on its "
            "scores, and export the run that this gives: sevenlink gate RUN --policy BUNDLE/data/policy.json",
        )
    payload = {name: bundle.file(path) for name, path in redacted_paths(bundle).items()}
    sealed = bundle.file(REDACTED_ENVELOPE).read() if REDACTED_ENVELOPE in bundle.digests else None
    digests = {name: file.sha256 for name, file in payload.items()}
    tags = tag_files(digests, bundle.file("bag-info.txt").read(), bundle.file(REDACTED_STATEMENT).read(), sealed)
    return payload | {name: Record(BytesIO(content)) for name, content in tags.items()}


class Withheld(Bundle):
    """A bundle from which the content of the cases was removed, so that only its redacted copy can be read.

    The summary and the signature are those of the redacted copy. Reading a removed file raises EvidenceError.
    """

    @cached_property
    def _kept(self) -> set[str]:
        return files_without_content(self)

    def file(self, name: str) -> Record:
        if not name.startswith(PREFIX) and name not in self._kept:
            message = "the content of this run was removed, and only its decision can be read. Run the suite again"
            raise self.damaged("", message, "content_withheld")
        return super().file(name)

    def check(self) -> None:
        for name in sorted(self._kept):
            self.file(name)

    def bag(self) -> dict[str, Record]:
        return redacted_bag(self)

    def signer(self, trusted: Keys) -> str | None:
        return self.signer_of(REDACTED_STATEMENT, trusted)

    def is_as_stated(self) -> bool:
        stated = subjects_of(self._json(REDACTED_STATEMENT))
        return all(stated.get(name) == self.digests[path] for name, path in redacted_paths(self).items())

    def spec(self) -> Spec:
        return self.parsed(REDACTED_SPEC, Spec) if REDACTED_SPEC in self.digests else super().spec()

    def summary(self) -> Summary:
        return self.parsed(REDACTED_SUMMARY, Summary).model_copy(update={"bundle": self.folder.url()})
