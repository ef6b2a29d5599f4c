"""Input past a stated limit is refused by a command that has 1 GB of memory; input just below it works."""

import gzip
import io
import json
import resource
import subprocess
import zipfile
import zlib

import pyarrow as pa
import pytest
from support.projects import COMMAND, cases
from support.spreadsheets import parquet, workbook

from sevenlink import ConfigError
from sevenlink.core import limits
from sevenlink.core.limits import MB


def capped(project, *words):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1024 * MB, 1024 * MB))

    result = subprocess.run([COMMAND, *words, "--json"], cwd=project.folder, capture_output=True, preexec_fn=cap)
    return json.loads(result.stdout)


def zipped(start, member, size, stated=None):
    """An archive with one more member, of that many MB, whatever size is `stated` for it."""
    with zipfile.ZipFile(out := io.BytesIO(start), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(member, b" " * size * MB)
        archive.getinfo(member).file_size = stated or size * MB
    return out.getvalue()


def shared_value(size, rows):
    """Parquet stores a value that many rows share only once."""
    column = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), ["x" * size])
    return parquet({"input": column}, store_schema=False, write_statistics=False, dictionary_pagesize_limit=2 * size)


def aliases(first, more):
    return f"a0: &a0 {first}\n" + "".join(f"a{i}: &a{i} {more % ', '.join([f'*a{i - 1}'] * 9)}\n" for i in range(1, 12))


PAST = {
    "case.jsonl": (lambda: json.dumps({"input": "x" * 9 * MB}), "row 1: the row is over the limit of 8 MB"),
    "quote.csv": (lambda: 'input\n"' + ("x" * 99 + "\n") * 100_000, "row 2: the row, or an unclosed quote, is over"),
    "values.json": (lambda: '[{"input": [' + "[]," * 30_000_000 + "0]}]", "limit of 10,000,000 values"),
    "bomb.xlsx": (lambda: zipped(workbook(Sheet=[["input"]]), "xl/sharedStrings.xml", 129), "limit of 128 MB"),
    "understated.xlsx": (lambda: zipped(workbook(Sheet=[["input"]]), "xl/sharedStrings.xml", 9, 99), "is damaged"),
    "bomb.eval": (lambda: zipped(b"", "header.json", 129), "limit of 128 MB"),
    "bomb.parquet": (lambda: shared_value(MB, 100_000), "unpacked table is over the limit of 2048 MB"),
    "row.parquet": (lambda: shared_value(40 * MB, 1000), "a row is over the limit of 8 MB"),
    "aliases.yaml": (lambda: aliases("[x]", "[%s]"), "limit of 100,000 values"),
}


@pytest.mark.parametrize("name", PAST)
def test_a_file_past_a_limit_is_refused_within_the_cap(project, name):
    make, message = PAST[name]
    content = make()
    (file := project.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    project.suite(dataset=name)
    words = {".eval": ["import", name], ".yaml": ["run", name, "--direct"]}.get(file.suffix)
    result = capped(project, *(words or ["run", "suite.yaml", "--direct"]))
    file.unlink()
    assert result["exit_code"] == 2
    assert message in result["error"]["message"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aliases("{x: 1}", "{<<: [%s]}"), "100,000 values"),
        ("a: [" + "1," * 400_000 + "]", "100,000 values"),
        ("a: &a [*a]", "100 levels"),
        ("a: " + "[" * 101 + "]" * 101, "100 levels"),
        ("a: " + "x" * MB, "1 MB"),
    ],
    ids=["merges", "wide", "cycle", "deep", "long"],
)
def test_a_suite_file_past_a_limit_is_refused(project, text, message):
    project.write("suite.yaml", text)
    with pytest.raises(ConfigError, match=f"limit of {message}"):
        project.run()


def test_a_case_just_below_the_limits_runs(project):
    nested = json.loads("[" * 99 + "]" * 99)
    rows = [{"input": "é" * (MB // 2), "expected": "é" * (MB // 2)}, {"input": nested, "expected": nested}]
    rows.append({"input": "x" * (limits.CASE_BYTES - 100), "expected": "y"})
    assert project.suite(rows).run().table("measure")["score"].to_pylist() == [1, 1, 0]


def test_an_output_past_a_limit_makes_only_its_case_missing(project):
    project.write(
        "app.py",
        """
        import json

        def answer(x):
            return {"pass 0": "é" * (4 * 2**20 + 1), "pass 1": json.loads("[" * 101 + "]" * 101)}.get(x, x)
        """,
    )
    summary = project.run()
    assert (summary.status, summary.metrics[0].observed) == ("COMPLETE", 28)
    assert summary.table("observe")["error_kind"].to_pylist()[:2] == ["output_too_large", "output_too_deep"]


def test_a_reply_past_the_limit_makes_only_its_case_missing(project, serve):
    packer = zlib.compressobj(wbits=31)
    start, more = (packer.compress(b" " * MB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = start + more * 4096
    replies = [
        (gzip.compress(b" " * 15 * MB + b'"pass 0"'), "gzip"),
        (zlib.compress(b'"pass 1"'), "deflate"),
        (b'\xef\xbb\xbf"pass 2"', "identity"),
        (b" " * 17 * MB, "identity"),
        (gzip.compress(bomb), "gzip, gzip"),
        (gzip.compress(b'"pass 5"')[:-9], "gzip"),
        *[(bomb, "gzip")] * 8,
    ]

    def reply(request):
        body, encoding = replies[int(request.body.split()[1])]
        return 200, body, {"Content-Encoding": encoding}

    project.suite(cases(len(replies)), system={"http": {"url": serve(reply).url}})
    result = capped(project, "run", "suite.yaml", "--direct")
    assert (result["status"], result["metrics"][0]["estimate"], result["metrics"][0]["observed"]) == ("COMPLETE", 1, 3)
    missing = {factor["factor"]: factor["count"] for factor in result["factors"]}
    assert missing == {"system_reply_too_large": 9, "system_bad_reply": 2}
