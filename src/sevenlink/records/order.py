"""Computes the seeded order of cases for a run that may stop early, and cuts records down to the first cases."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Container
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sevenlink.core.values import digest, loads
from sevenlink.records.record import CaseAttribute, Record


def position(seed: int) -> CaseAttribute:
    """Return a `CaseAttribute` that gives each case's place in the seeded random order used for stopping early.

    Cases of one group form a cluster and run together, so the value is the position of the case's cluster, from 0. A
    case without a group is a cluster of its own.
    """
    return CaseAttribute(f"position {seed}", partial(_positions, seed))


def _hash(text: bytes) -> bytes:
    return hashlib.blake2b(text, digest_size=16).digest()


def _positions(seed: int, cases: Record) -> Any:
    """Return, for each case, the position of its cluster in a random order that depends on the seed.

    The order comes from a hash of the cases' inputs, so renaming or reordering cases does not change it. Case ids are
    used only to tell equal inputs apart.
    """
    inputs = [_hash((digest(loads(text)) if "{" in text else text).encode()) for (text,) in cases.rows("input")]
    copies = Counter(inputs)
    clusters: list[str | int] = []
    names: dict[str | int, bytes] = {}
    for row, (name, (case_id, group)) in enumerate(zip(inputs, cases.rows("case_id", "group_id"))):
        cluster = row if group is None else group
        clusters.append(cluster)
        unique = name + case_id.encode() if copies[name] > 1 else name
        names[cluster] = min(unique, names.get(cluster, unique))
    # Each cluster is first named after one of its cases, and only then hashed with the seed. Taking the least seeded
    # hash of its cases instead would tend to put large clusters first.
    drawn = sorted(names, key=lambda cluster: _hash(b"%d " % seed + names[cluster]))
    places = {cluster: place for place, cluster in enumerate(drawn)}
    return pa.array([places[cluster] for cluster in clusters], pa.int64())


def first_clusters(cases: Record, seed: int, clusters: int) -> set[str]:
    """Return the ids of the cases in the first `clusters` clusters of the seeded order.

    That is the random order in which a run that may stop early takes its cases. A case without a group is a cluster of
    its own.
    """
    places = position(seed).of(cases).to_pylist()
    return {case_id for (case_id,), place in zip(cases.rows("case_id"), places) if place < clusters}


def only_cases(record: Record, ids: Container[str]) -> Record:
    """Return a record with only the rows of these cases. The order of rows and all stored columns are kept."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    schema = pq.read_schema(record.open())
    with pq.ParquetWriter(file, schema, compression="zstd", write_statistics=False) as writer:
        for table in record.batches(*schema.names):
            if rows := [row for row, case_id in enumerate(table["case_id"].to_pylist()) if case_id in ids]:
                writer.write_table(pa.concat_tables(table.slice(*run) for run in _runs(rows)).combine_chunks())
    part = Record(file)
    part.unmasked = None if record.unmasked is None else only_cases(record.unmasked, ids)
    return part


def _runs(rows: list[int]) -> list[list[int]]:
    """Return the start and length of each stretch of consecutive row numbers.

    Slicing a table by these avoids importing Arrow's compute kernels.
    """
    runs: list[list[int]] = []
    for row in rows:
        if runs and sum(runs[-1]) == row:
            runs[-1][1] += 1
        else:
            runs.append([row, 1])
    return runs
