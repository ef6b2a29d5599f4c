"""The least that reading results must do: parse a file of rows, and write them as Parquet."""

import csv
import json
import sys

import pyarrow as pa
import pyarrow.parquet as pq

with open(sys.argv[1], newline="") as file:
    parsed = csv.DictReader(file) if sys.argv[1].endswith(".csv") else map(json.loads, file)
    rows = [
        {name: json.dumps(value) if isinstance(value, dict | list) else value for name, value in row.items()}
        for row in parsed
    ]
pq.write_table(pa.Table.from_pylist(rows), "bare.parquet", compression="zstd")
