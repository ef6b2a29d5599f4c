"""Findings, erasure and export with the store in a bucket."""

from support import histories
from support.histories import findings
from support.projects import Project


def test_each_finding_is_seen_in_a_bucket_before_and_after_an_erasure(tmp_path, serve, bucket):
    expected = set()
    for history in (*histories.UNBLOCKINGS, histories.run_deleted):
        project = histories.use_service(Project(tmp_path / history.__name__), serve).suite(name=history.__name__)
        expected.add((history.__name__, history(project).run_id))
        stored = {f"{bucket.url}/{each.relative_to(project.store)}": each for each in project.store.rglob("*")}
        bucket.fs.pipe({url: file.read_bytes() for url, file in stored.items() if file.is_file()}, batch_size=8)
    audited = project.process("audit", "--json", env=bucket.env)
    assert (audited.code, set(findings(audited))) == (5, expected)
    assert {request.split()[0] for request in bucket.requests} <= {"GET", "HEAD"}

    assert project.process("erase", "--text", "pass 25", "--yes", env=bucket.env).code == 0
    audited = project.process("audit", "--json", env=bucket.env)
    assert (audited.data["counts"], set(findings(audited))) == ({"withheld": 12}, expected)
    assert project.process("export", "latest", "--out", "bag", "--no-content", env=bucket.env).code == 0
