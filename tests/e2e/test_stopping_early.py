"""Stopping early on a Dask cluster under Prefect, and in a deployment."""

from support.projects import cases, floor

from e2e.test_dask import APP, callers, findings, local_findings, two_workers
from e2e.test_deployments import serving


def test_shards_stop_at_the_look_of_a_local_run_and_call_no_case_twice(project, prefect_server, tmp_path):
    project.write("app.py", APP)
    project.suite(cases(1130, 50, 20), gate=floor(0.9, stop_early=True))
    with two_workers(tmp_path) as cluster:
        result = project.process("run", "suite.yaml", "--dask", cluster.address, "--json", env=prefect_server.env)
        assert {worker.pid for worker in cluster.workers} & set(callers(project)), result.err
    assert len(callers(project)) == result.data["stopped_early"]["cases"] > 50
    assert findings(result.data) == local_findings(project)


def test_a_deployed_suite_stops_early(project, prefect_server):
    project.suite(cases(300), name="stopping", gate=floor(0.9, stop_early=True))
    with serving(project, prefect_server.env):
        result = project.process("trigger", "stopping", "--json", env=prefect_server.env)
    assert (result.code, result.data["stopped_early"]) == (0, {"cases": 75, "of": 300})
