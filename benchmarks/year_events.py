"""The simulated year of year.py: the app and its cases, the pull requests to it, and the noisy model that it calls."""

import json
import random
import socketserver
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

FLOOR, MARGIN = 0.8, 0.05
DESKS = ("billing", "delivery", "accounts", "returns")
HARMLESS = {"code": 55, "one prompt": 40, "all prompts": 8, "readme": 23, "new cases": 12, "reworded": 8, "order": 4}
HARMFUL = {"bad prompt": 16, "bad code": 12, "cheaper model": 8, "crash": 8, "hidden": 4, "broken import": 2}
LOSSES = (0.06, 0.10, 0.15, 0.20)
OUTAGES = (1.0, 0.3) * 6  # the share of a job's requests that fail
DRIFTS = (30, 80, 130, 180)  # the pull requests before which the model changes
HOUR, DAY = 3600, 86_400

APP = """\
from pathlib import Path

import openai
{broken_import}
client = openai.OpenAI(max_retries=0)


def route(ticket):
    text_{revision} = ticket["text"].strip()
    prompt = (Path(__file__).parent / "prompts" / (ticket["desk"] + ".txt")).read_text()
    messages = [{{"role": "system", "content": prompt.strip()}}, {{"role": "user", "content": text_{revision}}}]
    reply = client.chat.completions.create(model="{model}", messages=messages)
{bug}    return {{"label": reply.choices[0].message.content}}
"""


@dataclass(frozen=True)
class Checkout:
    """The app and its cases at one commit. A ticket's number, modulo the size of the suite, gives its difficulty."""

    tickets: tuple[int, ...]
    reworded: tuple[int, ...] = ()
    wordings: tuple[int, ...] = (0,) * len(DESKS)
    revision: int = 0
    readme: int = 0
    model: str = "large"
    misrouted: tuple[int, ...] = ()
    bug: str = ""
    broken_import: str = ""

    def files(self, size: int) -> dict[str, str]:
        files = {"app.py": APP.format(**vars(self)), "README.md": f"# Router\n\nEdition {self.readme}.\n"}
        for place, desk in enumerate(DESKS):
            skipped = " ".join(str(ticket) for ticket in self.misrouted if _desk(ticket, size) == desk)
            prompt = f"Name the intent of this {desk} ticket. Wording {self.wordings[place]}.\n"
            files[f"prompts/{desk}.txt"] = prompt + (f"Skip {skipped}\n" if skipped else "")
        return files | {"cases.jsonl": "".join(json.dumps(case) + "\n" for case in self.cases(size))}

    def cases(self, size: int) -> list[dict[str, Any]]:
        return [
            {
                "id": f"t{ticket}",
                "input": {
                    "desk": _desk(ticket, size),
                    "text": f"Ticket {ticket} " + "again " * self.reworded.count(ticket),
                },
                "expected": {"label": _label(ticket)},
            }
            for ticket in self.tickets
        ]


@dataclass(frozen=True)
class PullRequest:
    number: int
    opened: int  # seconds into the year
    kind: str
    checkout: Checkout
    loss: float  # the exact fall of the expected pass rate on main's cases; a crash counts as a wrong answer
    outage: float  # during its first job


def _desk(ticket: int, size: int) -> str:
    return DESKS[ticket % size % len(DESKS)]


def _label(ticket: int) -> str:
    return ("question", "complaint", "request")[ticket % 3]


class Year:
    """Every tool meets the same history: harmless pull requests are merged and harmful ones are not."""

    def __init__(self, seed: int, size: int) -> None:
        self.seed, self.size, self.start = seed, size, Checkout(tuple(range(size)))
        self._random = random.Random(f"{seed} {size}")
        chances = [0.1] * round(size * 0.05) + [0.7] * round(size * 0.1)
        self._chances = self._random.sample(chances + [0.99] * (size - len(chances)), size)
        easy = [place for place, chance in enumerate(self._chances) if chance == 0.99]
        self._drifting = self._random.sample(easy, round(size * 0.03))

        calendar = random.Random(seed)  # the same for every size
        kinds = [(kind, 0.0) for kind in Counter(HARMLESS).elements()]
        kinds += [(kind, LOSSES[place % len(LOSSES)]) for place, kind in enumerate(Counter(HARMFUL).elements())]
        calendar.shuffle(kinds)
        hours = [day * DAY + hour * HOUR for day in range(1, 365) if day % 7 < 5 for hour in (9, 11, 13, 15)]
        times = sorted(calendar.sample(hours, len(kinds)))
        outages = dict(zip(calendar.sample(range(len(kinds)), len(OUTAGES)), OUTAGES))
        main, self.pull_requests = self.start, list[PullRequest]()
        for number, ((kind, least), opened) in enumerate(zip(kinds, times)):
            checkout, loss = self._harm(main, kind, least, number) if least else (self._edit(main, kind, number), 0)
            self.pull_requests.append(PullRequest(number, opened, kind, checkout, loss, outages.get(number, 0)))
            main = main if loss else checkout

    def chance(self, ticket: int, number: int) -> float:
        """Return how often the model is right on a ticket at the time of a pull request. Every other drift hurts."""
        is_drifted = sum(number >= drift for drift in DRIFTS) % 2 and ticket % self.size in self._drifting
        return 0.1 if is_drifted else self._chances[ticket % self.size]

    def _edit(self, main: Checkout, kind: str, number: int) -> Checkout:
        few, desk = self._random.sample(main.tickets, self.size // 50), self._random.randrange(len(DESKS))
        edits: dict[str, dict[str, Any]] = {
            "code": {"revision": number + 1},
            "one prompt": {"wordings": (*main.wordings[:desk], number + 1, *main.wordings[desk + 1 :])},
            "all prompts": {"wordings": (number + 1,) * len(DESKS)},
            "readme": {"readme": number + 1},
            "new cases": {"tickets": tuple(ticket + self.size * (ticket in few) for ticket in main.tickets)},
            "reworded": {"reworded": (*main.reworded, *few)},
            "order": {"tickets": tuple(self._random.sample(main.tickets, self.size))},
        }
        return replace(main, **edits[kind])

    def _harm(self, main: Checkout, kind: str, least: float, number: int) -> tuple[Checkout, float]:
        """Return a checkout that loses at least `least`, and what it loses."""

        def rate(tickets: list[int] | tuple[int, ...]) -> float:
            return sum(self.chance(ticket, number) for ticket in tickets) / self.size

        if kind == "broken import":
            return replace(main, broken_import="import helpers_that_moved\n"), rate(main.tickets)
        if kind == "cheaper model":
            return replace(main, model=f"small-{least / rate(main.tickets)}"), least
        order = self._random.sample(main.tickets, self.size)
        if kind in ("bad prompt", "hidden"):  # as few prompts as can lose that much
            desks = self._random.sample(DESKS, len(DESKS))
            order.sort(key=lambda ticket: desks.index(_desk(ticket, self.size)))
        broken = next(order[:count] for count in range(self.size) if rate(order[:count]) >= least)
        condition = f'    if int(ticket["text"].split()[1]) in {sorted(broken)}:\n'
        edits: dict[str, dict[str, Any]] = {
            "bad prompt": {"misrouted": tuple(broken)},
            "hidden": {"misrouted": tuple(broken), "tickets": tuple(t for t in main.tickets if t not in broken)},
            "bad code": {"bug": condition + '        return {"label": "other"}\n'},
            "crash": {"bug": condition + '        raise KeyError("customer")\n'},
        }
        return replace(main, **edits[kind]), rate(broken)


class Service(socketserver.ThreadingTCPServer):
    """A loopback server that answers JSON with a status and JSON, until the program ends."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, reply: Callable[[dict[str, Any]], tuple[int, dict[str, Any]]]) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.reply, self.url = reply, f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Model:
    """OpenAI's chat API on loopback. Each repeat of a request is a new draw, whatever the order of the requests."""

    def __init__(self, year: Year) -> None:
        self.year, self.number, self.outage, self.requests = year, 0, 0.0, 0
        self._asked, self._lock = Counter[str](), threading.Lock()
        self.url = Service(self.reply).url

    def reply(self, request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        prompt, text = (message["content"] for message in request["messages"])
        asked = f"{self.year.seed} {self.year.size} {self.number} {request['model']} {prompt} {text}"
        with self._lock:
            self.requests += 1
            self._asked[asked] += 1
            draws, serial = random.Random(f"{asked} {self._asked[asked]}"), self.requests
        if draws.random() < self.outage:
            return 503, {"error": {"message": "The server is overloaded.", "type": "server_error"}}
        ticket = text.split()[1]
        chance = self.year.chance(int(ticket), self.number) * (1 - float(request["model"].partition("-")[2] or 0))
        is_right = draws.random() < chance and ticket not in prompt.partition("Skip")[2].split()
        message = {"role": "assistant", "content": _label(int(ticket)) if is_right else "other"}
        snapshot = sum(self.number >= drift for drift in DRIFTS[:2])  # the later drifts are silent
        return 200, {
            "id": f"chatcmpl-{serial}",
            "object": "chat.completion",
            "model": f"{request['model']}-{snapshot}",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 20, "completion_tokens": 1, "total_tokens": 21},
        }


class _Connection(socketserver.StreamRequestHandler):
    server: Service

    def handle(self) -> None:
        """Answer POSTs and hang up on anything else, so that as a proxy the server lets nothing through."""
        while self.rfile.readline().startswith(b"POST"):
            headers = dict(line.lower().split(b":", 1) for line in iter(self.rfile.readline, b"\r\n"))
            status, reply = self.server.reply(json.loads(self.rfile.read(int(headers[b"content-length"]))))
            body = json.dumps(reply)
            head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
            self.wfile.write((head + body).encode())
