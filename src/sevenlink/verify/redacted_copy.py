"""Checks a bundle's redacted copy, which has its scores and decisions but no content of the cases.

The copy may have been exported and stand alone, or it may lie inside a full bundle.
"""

from typing import Any

import pyarrow as pa

from sevenlink import tasks
from sevenlink.analysis.recommendation import action_of
from sevenlink.core.display import count
from sevenlink.evidence import redacted_copy
from sevenlink.evidence.aliases import Aliases, readable_values
from sevenlink.evidence.signing import subject_list
from sevenlink.records.record import Record
from sevenlink.records.schemas import DECLARED
from sevenlink.records.without_content import RECORD_FIELDS, stored_summary
from sevenlink.store.bag import STATEMENT
from sevenlink.verify import consistency
from sevenlink.verify.contents import ROW_NOUNS, SUMMARY, Contents, path_of
from sevenlink.verify.rescore import check_measure
from sevenlink.verify.stopping import check_interim_analyses, check_rounds
from sevenlink.vocabulary import exit_code

_DOCUMENTS = "the suite with its prompts, the report, and the messages and warnings of the run"


def check_redacted_copy_alone(contents: Contents) -> None:
    """Check an exported redacted copy, and recompute its metrics and decisions from its scores.

    What the copy withholds, and the values that it still reveals, are noted in `contents`. For a run that decided
    nothing, nothing is recomputed, and the summary must have no action.
    """
    consistency.check_tags(contents)
    written = contents.bundle.document("summary")
    for name, value in contents.predicate.run.items():
        contents.same(SUMMARY, name, written.get(name), value, f"{STATEMENT} has")
    consistency.checked_policy(contents)
    contents.not_recomputed.append("the scores and the diagnosis, which need the content")
    for name in contents.records:
        if withheld := DECLARED[name].content:
            contents.withheld.append(f"{', '.join(withheld)} in {name}")
    contents.withheld += ["the ids of cases and groups", _DOCUMENTS]
    if redacted_copy.is_decided(written):
        check_measure(contents, "observe", "measure")
        _recompute(contents)
        _check_outcome(contents, written)
        check_interim_analyses(contents)
        check_rounds(contents)
        contents.slice_values = readable_values(
            contents.spec, contents.records.get("all_cases", contents.records["cases"])
        )
    else:
        contents.require(written["action"] is None, SUMMARY, "it has an action, though nothing was decided")


def _claims(name: str, record: Record) -> list[dict[str, Any]]:
    """Return a record's rows without the columns that hold content or wording.

    `name` is the record's name, by which its columns are looked up. Ids are kept. The rows are sorted, because an
    alias does not sort as its slice value does.
    """
    columns = [each for each in (*DECLARED[name].open, *DECLARED[name].ids) if each != "note"]
    rows = record.table(*columns).to_pylist()
    return sorted(rows, key=lambda row: [row.get(each) or "" for each in ("id", "rule", "slice")])


def _recompute(contents: Contents) -> None:
    links: tuple[Any, ...] = (tasks.infer, tasks.decide)
    for link in links:
        version = contents.known_version(link.name, link.version)
        settings = link.settings_type.of(contents.spec)
        for name, made in link.recompute(version, settings, link.inputs(settings, contents.records)).items():
            stored = _claims(name, contents.required_record(name))
            contents.same(path_of(name), "rows", stored, _claims(name, made), "recomputing gives")
            if name in ROW_NOUNS and stored:
                contents.recomputed.append(count(len(stored), ROW_NOUNS[name]))


def _check_outcome(contents: Contents, written: dict[str, Any]) -> None:
    action, blocking = action_of(contents.spec.policy, contents.records["decide"].dicts())
    wanted = {"action": action.value, "exit_code": exit_code(blocking)}
    for path, found in ((path_of("recommend"), contents.records["recommend"].dicts()[0]), (SUMMARY, written)):
        contents.same(path, "", {name: found[name] for name in wanted}, wanted, "recomputing gives")
    contents.recomputed.append("the action")
    for field, name in RECORD_FIELDS.items():
        rows = contents.records[name].dicts() if name in contents.records else []
        shared = [each for each in DECLARED[name].open if written.get(field) and each in written[field][0]]
        sides = [[{each: row[each] for each in shared} for row in side] for side in (written.get(field, []), rows)]
        contents.same(SUMMARY, field, sides[0], sides[1], "the records give")


def check_redacted_copy_inside(contents: Contents) -> None:
    """Check that the redacted copy inside a bundle agrees with the bundle, and holds nothing else."""
    bundle, source = contents.bundle, "the bundle gives"
    stated, summary = bundle.document("twin.statement"), bundle.document("summary")
    salt = stated["predicate"]["salt"]
    only_rare = "aliases" not in stated["predicate"]
    has_none = only_rare and redacted_copy.REDACTED_SPEC not in bundle.digests
    aliases = Aliases(contents.spec, None if has_none else contents.records, only_rare=only_rare)
    for name, parts in redacted_copy.tables_of(summary, aliases, contents.records, salt):
        table = pa.concat_tables(parts)
        path = f"{redacted_copy.PREFIX}{name}.parquet"
        stored = bundle.file(path).table()
        for column in stored.schema.names:
            same = column in table.schema.names and _is_same(stored[column], table[column])
            contents.require(same, path, f"its column {column[:60]} is not the one that {path_of(name)} gives")
    made = redacted_copy.aliased_documents(aliases)
    for name in redacted_copy.SHARED_DOCUMENTS:
        if (path := f"{redacted_copy.PREFIX}{name}.json") in bundle.digests or made:
            contents.same(path, "", bundle.document(f"twin.{name}"), made.get(name), source)
    redacted_summary, wanted = bundle.document("twin.summary"), aliases.in_summary(stored_summary(summary))
    for name in redacted_summary.keys() - {"headline", "message"}:
        contents.same(redacted_copy.REDACTED_SUMMARY, name, redacted_summary[name], wanted.get(name), source)
    predicate = redacted_copy.redacted_predicate(bundle.statement()["predicate"], salt)
    for name, value in stated["predicate"].items():
        contents.same(redacted_copy.REDACTED_STATEMENT, name, value, predicate.get(name), source)
    names = [
        *map(path_of, contents.records),
        SUMMARY,
        *(f"data/{name}.json" for name in redacted_copy.SHARED_DOCUMENTS),
    ]
    digests = {
        name: bundle.digests.get(name.replace("data/", redacted_copy.PREFIX), bundle.digests[name]) for name in names
    }
    subject = subject_list(dict(sorted(digests.items())))
    contents.same(redacted_copy.REDACTED_STATEMENT, "subject", stated["subject"], subject, source)
    bundle.signer_of(redacted_copy.REDACTED_STATEMENT, ())  # raises if the signature is of another statement


def _is_same(stored: Any, made: Any) -> bool:
    """Return whether two Arrow columns are equal. Unlike Arrow, this counts NaN as equal to NaN."""
    return bool(stored.equals(made) or repr(stored.to_pylist()) == repr(made.to_pylist()))
