"""A suite's triggers as Prefect's: which events start a run, and the templates that fill in its parameters."""

import json
from typing import Any

from prefect.events import DeploymentEventTrigger

from sevenlink.suite.deployment import Trigger
from sevenlink.suite.models import Suite


def event_trigger(suite: Suite, trigger: Trigger) -> DeploymentEventTrigger:
    """The event fills in these three parameters and no other, so it cannot choose code, paths or the store."""
    parameters: dict[str, Any] = {"event": {"name": _text("event.event"), "id": _text("event.id")}}
    if trigger.version_from:
        parameters["system_version"] = _text(_lookup(trigger.version_from))
    if isinstance(trigger.config_from, str):
        parameters["system_config"] = _json(f"{_lookup(trigger.config_from)} | default(none)")
    elif trigger.config_from:
        pairs = ", ".join(f"[{json.dumps(name)}, {_lookup(path)}]" for name, path in trigger.config_from.items())
        parameters["system_config"] = _json(f"dict([{pairs}] | selectattr(1, 'defined'))")
    return DeploymentEventTrigger(
        name=f"Evaluate {suite.name} on {trigger.event}",
        expect={trigger.event},
        match=dict(trigger.match),
        parameters=parameters,
    )


def _lookup(path: str) -> str:
    """A path in the event as a Jinja expression. A resource's labels are flat, and have dots of their own."""
    root, _, rest = path.partition(".")
    keys = [rest] if root == "resource" else rest.split(".") if rest else []
    return f"event.{root}" + "".join(f"[{int(key) if key.isdecimal() else json.dumps(key)}]" for key in keys)


def _text(expression: str) -> dict[str, Any]:
    """Empty where the event has no such value, or null."""
    return {"__prefect_kind": "jinja", "template": f"{{{{ {expression} if {expression} is not none }}}}"}


def _json(expression: str) -> dict[str, Any]:
    return {
        "__prefect_kind": "json",
        "value": {"__prefect_kind": "jinja", "template": f"{{{{ {expression} | tojson }}}}"},
    }
