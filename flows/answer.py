"""Pass a flow run's result to `sevenlink trigger` as a Prefect artifact, since `trigger` cannot read the store."""

import json
from contextlib import suppress
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import ArtifactSort
from prefect.exceptions import ObjectNotFound

AWAITED = "sevenlink-awaited"  # the tag of a flow run that someone waits for

_KEY = "sevenlink-answer"


def leave(run: FlowRun, answer: dict[str, Any]) -> None:
    """Store the answer as an artifact, if someone waits for the flow run. `answer` is what `run --json` would print."""
    if AWAITED in run.tags:
        # As text, since PostgreSQL would sort the keys of an object.
        artifact = ArtifactCreate(key=_KEY, type="result", data={"json": json.dumps(answer)}, flow_run_id=run.id)
        with suppress(httpx.HTTPError):  # whoever waits then exits 5
            get_client(sync_client=True).create_artifact(artifact)


def take(client: SyncPrefectClient, run: FlowRun) -> dict[str, Any] | None:
    """Return the answer that a flow run left, and delete it from Prefect, since a summary can quote cases."""
    wanted = ArtifactFilter.model_validate({"key": {"any_": [_KEY]}, "flow_run_id": {"any_": [run.id]}})
    for artifact in client.read_artifacts(artifact_filter=wanted, sort=ArtifactSort.CREATED_DESC, limit=1):
        with suppress(httpx.HTTPError, ObjectNotFound):
            client.delete_artifact(artifact.id)
        if isinstance(artifact.data, dict):
            return dict(json.loads(artifact.data["json"]))
    return None
