"""Every command that needs no server, on the project of format 1."""

import shlex
import shutil
import zipfile
from pathlib import Path

import pyarrow.parquet as pq

from compat.facts import json_fields

FIXTURES = Path(__file__).parents[1] / "fixtures"
PROJECT = FIXTURES / "v1" / "project.zip"
COMMANDS = """
init new
keygen --out new
plan support
run support --direct --fresh --baseline main --sign-key new.key
baseline set other latest
signoff latest --by Someone --reason Accepted --sign-key new.key
gate latest
gate latest --policy policy.yaml
compare latest main
inspect main
inspect main --failures
inspect main --case {case}
inspect main --link infer
report main
verify main --public-key key.pub
history support-intent
run rag --direct
diagnose latest
diagnose latest --direct --intervention gold-context --criterion answer_correct
import scores.csv
inspect latest --missing
labels import labels.csv --run {judged} --criterion answer_correct
judges validate {judged} --criterion answer_correct
gate {judged}
import judged.eval
labels export latest --criterion model_graded_qa --out sample.csv
runs --all
audit --suite support-intent
prune --older-than 1d --dry-run
try support
run support --direct --stop-early --system-version 1.0
gate --system-version 1.0
rank main other --suite support-intent
status
baseline log
export other --suite support-intent --out exported --no-content
cases export main --failures --out failures.jsonl
expire --older-than 0s --suite support-intent
erase --case {case}
run no-such-suite --direct
"""


def outputs(folder, run):
    """Exit codes and JSON fields. `run(*arguments)` runs a command in `folder`, and gives `code` and `data`."""
    zipfile.ZipFile(PROJECT).extractall(folder)
    shutil.copy(FIXTURES / "inspect" / "judged.eval", folder)
    (folder / "policy.yaml").write_text("rules: [{id: floor, metric: intent_ok, min: 0.999}]")
    (folder / "scores.csv").write_text("id,score\na,1\nb,0\nc,\n")
    judged = run("runs", "--suite", "capitals", "--json").data[0]["run_id"]
    judged_case = run("inspect", judged, "--link", "cases", "--json").data[0]["case_id"]
    (folder / "labels.csv").write_text(f"case_id,label\n{judged_case},pass\n")
    case = run("inspect", "main", "--link", "cases", "--json").data[0]["case_id"]
    run("run", "rag", "--direct", "--json")  # format 1 traced less of a callable, so the first run asks it again
    for line in COMMANDS.strip().splitlines():
        arguments = shlex.split(line.format(judged=judged, case=case))
        if arguments[0] == "run" and "--sign-key" in arguments:  # the changelog's steps for a signed run's baseline
            run("baseline", "set", "main", "main", "--sign-key", "new.key", "--json")
            arguments += ["--trust", "key.pub"]
        result = run(*arguments, "--json")
        yield f"{line}: exits {result.code}"
        yield from json_fields(f"{line}: ", result.data)


def record_columns(folder):
    """The files of the bundles that `outputs` has made, and the columns of their records and of the labels."""
    old = {Path(name).parts[3] for name in zipfile.ZipFile(PROJECT).namelist() if name.endswith("/bagit.txt")}
    for bundle in folder.glob(".sevenlink/bundles/*/*"):
        for file in bundle.rglob("*.*") if bundle.name not in old else ():
            yield (name := file.relative_to(bundle).as_posix())
            if file.suffix == ".parquet":
                yield from _columns(name, file)
    yield from _columns("labels", max(folder.glob(".sevenlink/labels/capitals/*/given/*.parquet")))


def _columns(name, file):
    return (f"{name} > {column.name} is {column.type}" for column in pq.read_schema(file))
