"""Judgments were paid for, so those that earlier releases cached are still reused."""

import json

import pyarrow.parquet as pq
import pytest
import yaml

from sevenlink.calls.providers import Client


@pytest.mark.parametrize("stored_format", ["v1", "v2"])
def test_the_judge_is_not_asked_again(project, monkeypatch, stored_format):
    project.unpack(stored_format)
    data = min(project.store.glob("bundles/capitals/*")) / "data"
    outputs = {row["case_id"]: row["output"] for row in pq.read_table(data / "observe.parquet").to_pylist()}
    cases = [
        {"id": row["case_id"], "output": json.loads(outputs[row["case_id"]])}
        | {name: json.loads(row[name]) for name in ("input", "expected")}
        for row in pq.read_table(data / "cases.parquet").to_pylist()
    ]
    suite = {"name": "capitals", "dataset": cases, "system": {"recorded": {"field": "output"}}}
    suite["evaluators"] = json.loads((data / "suite.json").read_text("utf-8"))["evaluators"]
    (project.folder / "judged.yaml").write_text(yaml.safe_dump(suite), "utf-8")

    def refuse(*_arguments, **_settings):
        raise AssertionError("the judge was asked")

    monkeypatch.setattr(Client, "ask", refuse)
    calls = project.cli("run", "judged.yaml", "--direct", "--json").data["calls"]["evaluators"]
    assert (calls["made"], calls["reused"]) == (0, len(cases))
