"""For peers whose system is Python code: the function, or the loopback service if SERVICE names it."""

import json
import os
from urllib.request import urlopen

import app


def ask_service(case: dict[str, str]) -> dict[str, str]:
    with urlopen(os.environ["SERVICE"], json.dumps(case).encode()) as reply:
        return dict(json.load(reply))


answer = ask_service if "SERVICE" in os.environ else app.answer
