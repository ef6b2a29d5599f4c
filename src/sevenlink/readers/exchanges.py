"""Joins the model calls that were made for one case into one transcript."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from sevenlink.core.transcript import OFFERED, Message, Transcript, tool_calls, with_offered
from sevenlink.readers.messages import each_call_once
from sevenlink.readers.parts import Json, changed, message
from sevenlink.readers.replies import Exchange


def join_exchanges(exchanges: Iterable[Exchange]) -> Transcript:
    """Return the transcript of model calls, given in the order in which they started.

    Every reply is kept. A request adds what is new in it: instructions, the user's last message, and tools' results.
    Calls before the user's last message are examples or earlier turns, and are left out unless a reply made them.
    """
    joined, offered = _Joined(), set[str]()
    for exchange in exchanges:
        joined.add_request([changed(each, {OFFERED: None}) for each in exchange.asked])
        joined.add_reply(exchange.reply.messages)
        offered.update(exchange.offered)
    return with_offered(each_call_once(joined.messages), offered)


class _Joined:
    def __init__(self) -> None:
        self.messages: Transcript = []
        self._said = set[tuple[str, str, str | None]]()
        self._made = defaultdict[str, list[Json]](list)  # calls, by name and arguments
        self._by_id: dict[tuple[str, str], Json] = {}
        self._answered = set[int]()  # the identities of the calls that have their result

    def add_reply(self, reply: Transcript) -> None:
        calls = [call for each in reply for call in each.get("tool_calls", ())]
        for call, paired in zip(calls, tool_calls(reply)):
            self._made[_key(call)].append(call)
            if "id" in call:
                self._by_id[call["id"], call["name"]] = call
            if paired.result:
                self._answered.add(id(call))
        self.messages += reply

    def add_request(self, asked: Transcript) -> None:
        turn = max((at for at, each in enumerate(asked) if each["role"] == "user"), default=0)
        paired = tool_calls(asked)
        results = {id(call.result) for call in paired}
        calls, seen = iter(paired), Counter[str]()
        for at, each in enumerate(asked):
            for call, (_, _, _, result, *_) in zip(each.get("tool_calls", ()), calls):
                key = _key(call)
                seen[key] += 1
                made = self._by_id.get((call.get("id"), call["name"])) or next(
                    iter(self._made[key][seen[key] - 1 :]), None
                )
                if made is None and at >= turn:
                    made = call
                    self.add_reply([message("assistant", tool_calls=[call])])
                if made and result and id(made) not in self._answered:
                    self._answered.add(id(made))
                    self.messages.append(changed(result, {"tool_call_id": made.get("id")}))
            is_lone_result = each["role"] == "tool" and id(each) not in results
            if each["role"] == "system" or is_lone_result or (at == turn and each["role"] == "user"):
                self._add_once(each)

    def _add_once(self, each: Message) -> None:
        key = each["role"], each["content"], each.get("tool_call_id")
        if key not in self._said:
            self._said.add(key)
            self.messages.append(each)


def _key(call: Json) -> str:
    return json.dumps([call["name"], call["arguments"]], sort_keys=True)
