"""A forger, who edits a copy of a bundle and then covers the tracks. It shares no code with the product."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class Forgery:
    def __init__(self, bundle, to=None):
        """Without `to`, the bundle is edited where it is."""
        self.path = Path(shutil.copytree(bundle, to) if to else bundle)

    def load(self, name):
        return json.loads((self.path / name).read_text())

    def document(self, name, change):
        """`change` edits the parsed JSON in place."""
        value = self.load(name)
        change(value)
        (self.path / name).write_text(json.dumps(value))
        return self

    def rows(self, record, change):
        """`change` edits the list of rows in place."""
        file = self.path / "data" / f"{record}.parquet"
        table = pq.read_table(file)
        rows = table.to_pylist()
        change(rows)
        pq.write_table(pa.Table.from_pylist(rows, table.schema), file)
        return self

    def row(self, record, number, **values):
        return self.rows(record, lambda rows: rows[number].update(values))

    def node(self, link, change):
        def find(statement):
            change(next(node for node in statement["predicate"]["nodes"] if node["link"] == link))

        return self.document("statement.json", find)

    def remove(self, name):
        (self.path / name).unlink()
        return self

    def _payload(self):
        return {f"data/{file.name}": sha256(file) for file in sorted((self.path / "data").iterdir())}

    def manifests(self):
        def write(name, digests):
            (self.path / name).write_text("".join(f"{value}  {file}\n" for file, value in digests.items()))

        write("manifest-sha256.txt", self._payload())
        tags = [file for file in self.path.iterdir() if file.is_file() and not file.name.startswith("tagmanifest")]
        write("tagmanifest-sha256.txt", {file.name: sha256(file) for file in tags})
        return self

    def statement(self):
        """The statement's subjects, and the manifests."""
        subject = [{"name": name, "digest": {"sha256": value}} for name, value in self._payload().items()]
        return self.document("statement.json", lambda statement: statement.update(subject=subject)).manifests()

    def keys(self):
        """Every node's inputs, outputs and key, the summary's list of them, the statement and the manifests."""
        for twin in self.path.glob("data/twin.*"):  # which would give the edit away
            twin.unlink()
        statement, payload = self.load("statement.json"), self._payload()
        records = {Path(name).stem: value for name, value in payload.items() if name.endswith(".parquet")}
        nodes, run_id = statement["predicate"]["nodes"], statement["predicate"]["run"]["run_id"]
        documents = {name: value for name, value in payload.items() if name == "data/suite.json"}
        last = {"link": "bundle", "version": 1, "config": {"run_id": run_id, "documents": documents}}
        last |= {"inputs": records, "outputs": {}, "cached": False}
        for node in (*nodes, last):
            for side in ("inputs", "outputs"):
                node[side] = {name: records[name] for name in node[side] if name in records}
            node["key"] = digest({name: node[name] for name in ("link", "version", "config", "inputs")})
        (self.path / "statement.json").write_text(json.dumps(statement))
        links = [{name: node[name] for name in ("link", "key", "cached")} for node in (*nodes, last)]
        return self.document("data/summary.json", lambda summary: summary.update(links=links)).statement()


def flip(file):
    content = bytearray(Path(file).read_bytes())
    content[len(content) // 2] ^= 1
    Path(file).write_bytes(content)
