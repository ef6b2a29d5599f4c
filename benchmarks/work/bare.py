"""The least that a recorded evaluation must do: parse, hash, call, score, write Parquet, and take one interval."""

import hashlib
import json

import pyarrow as pa
import pyarrow.parquet as pq
from app import answer
from scipy.special import betaincinv

rows = []
with open("cases.jsonl") as file:
    for case in map(json.loads, file):
        question = json.dumps(case["input"], sort_keys=True)
        output = answer(case["input"])
        rows.append(
            {
                "id": case["id"],
                "key": hashlib.blake2b(question.encode(), digest_size=16).digest(),
                "input": question,
                "expected": json.dumps(case["expected"]),
                "output": json.dumps(output),
                "passed": output["label"] == case["expected"]["label"],
            }
        )
pq.write_table(pa.Table.from_pylist(rows), "bare.parquet", compression="zstd")
passes, size = sum(row["passed"] for row in rows), len(rows)
lower, upper = betaincinv(passes, size - passes + 1, 0.025), betaincinv(passes + 1, size - passes, 0.975)
assert lower < 0.9 < upper
