"""Joins a model's prompts and replies into one transcript, although each prompt repeats the conversation so far."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any

from sevenlink.core.transcript import Message, Transcript, tool_calls
from sevenlink.readers.parts import Json

# The ways to recognise a known call in a prompt, best first. Its id may differ there: the Responses API gives each call
# two ids, and frameworks make one up for a call that has none. Each function returns the key to look up.
_LIKENESSES: tuple[Callable[[Json], Hashable], ...] = (
    lambda call: ("id and name", call.get("id"), call["name"]),
    lambda call: ("id and arguments", call.get("id"), hashable(call["arguments"])),
    lambda call: ("name and arguments", call["name"], hashable(call["arguments"])),
    lambda call: ("name, without id" if "id" in call else "name", call["name"]),
)


class JoinedTranscript:
    """Accumulates a transcript in which each tool call and each result stands once.

    Calls are indexed as they are added, so that a long conversation takes no more time per message.
    """

    def __init__(self) -> None:
        self.messages: Transcript = []
        self._known = defaultdict[Hashable, list[Json]](list)  # calls, under the keys of `_LIKENESSES`
        self._unindexed: list[Json] = []  # calls that `_known` has only under their id and name so far
        self._results: dict[int, Message] = {}  # by the identity of the call
        self._by_id: dict[str, Json] = {}  # the latest call that a result with this id answers
        self._repeated = set[int]()  # the identities of the calls that a prompt has repeated under an id
        self._items = deque[Json]()  # calls under their item's id (fc_...), whose own id is not known yet

    def add(self, messages: Transcript) -> None:
        """Append messages that are all new, such as a model's reply."""
        self.messages += messages
        calls = [call for each in messages for call in each.get("tool_calls", ())]
        for call in calls:
            self._note_call(call)
        if calls and len(messages) > 1:
            self._results |= {id(call): each.result for call, each in zip(calls, tool_calls(messages)) if each.result}

    def add_call(self, call: Json) -> None:
        self.add([{"role": "assistant", "content": "", "tool_calls": [call]}])

    def add_result(self, call: Json, result: Message) -> None:
        """Append the result of a known call, under the id that the call has in the transcript."""
        result = {key: value for key, value in result.items() if key != "tool_call_id" or "id" in call}
        self._results[id(call)] = result = result | {"tool_call_id": call["id"]} if "id" in call else result
        self.messages.append(result)

    def leave_out(self, call: Json) -> None:
        """Remember a call of an example or an earlier turn, so that no prompt adds it or its result."""
        self._results[id(call)] = {}
        if "id" not in call:
            self._index_fully()  # keeps the calls in order
        self._known[_LIKENESSES[0 if "id" in call else 2](call)].append(call)
        if "id" in call:
            self._by_id.setdefault(call["id"], call)

    def add_prompt(self, prompt: Transcript, start: int, is_new: Callable[[int, Message], bool]) -> None:
        """Add the tool calls and results of a prompt that the transcript lacks.

        An unknown call before the index `start` is left out. `is_new` is given the index and content of each message
        that is not the assistant's and answers no call, and says whether to add it.
        """
        calls = [call for each in prompt for call in each.get("tool_calls", ())]
        known = self._recognised(calls) if calls else {}
        waiting = defaultdict[str | None, deque[Json]](deque)
        for at, each in enumerate(prompt):
            for call in each.get("tool_calls", ()):
                if id(call) not in known:
                    (self.add_call if at >= start else self.leave_out)(call)
                waiting[call.get("id")].append(known.get(id(call), call))
            call_id = each.get("tool_call_id")
            if each["role"] == "tool" and (waiting[call_id] or call_id):
                answered = waiting[call_id].popleft() if waiting[call_id] else self._answered_by(str(call_id))
                if id(answered) not in self._results:
                    self.add_result(answered, each)
            elif each["role"] != "assistant" and is_new(at, each):
                self.messages.append(each)

    def _note_call(self, call: Json) -> None:
        self._unindexed.append(call)
        if "id" in call:
            self._known[_LIKENESSES[0](call)].append(call)
            self._by_id[call["id"]] = call
            if call["id"].startswith("fc_"):
                self._items.append(call)

    def _index_fully(self) -> None:
        """Index the latest calls by all other likenesses. That takes time, and an id and a name mostly suffice."""
        for call in self._unindexed:
            first = _LIKENESSES[1](call) if "id" in call else ("name, without id", call["name"])
            for key in (first, _LIKENESSES[2](call), ("name", call["name"])):
                self._known[key].append(call)
        self._unindexed.clear()

    def _recognised(self, calls: list[Json]) -> dict[int, Json]:
        """Return the known call that each of a prompt's calls repeats, by the identity of the prompt's call.

        Calls that are alike are paired in order with the latest known ones, since a prompt may drop old messages.
        """
        found: dict[int, Json] = {}
        taken = set[int]()
        for likeness in _LIKENESSES:
            alike = defaultdict[Hashable, list[Json]](list)
            for call in calls:
                alike[likeness(call)].append(call)
            for key, group in alike.items():
                # Prompts keep a call's id, so a call with a new id is no repeat of one that they have shown.
                shown = self._repeated if "id" in group[0] and likeness in _LIKENESSES[2:] else ()
                latest = reversed(self._known.get(key, ()))
                free = (each for each in latest if id(each) not in taken and id(each) not in shown)
                for call, known in zip(group, list(islice(free, len(group)))[::-1]):
                    found[id(call)] = known
                    taken.add(id(known))
                    if "id" in call and id(known) not in self._repeated:
                        self._learn_id(known, call)
            calls = [call for call in calls if id(call) not in found]
            if not calls:
                break
            self._index_fully()
        return found

    def _learn_id(self, known: Json, repeat: Json) -> None:
        """Note the id under which prompts repeat a known call. A call and its result that have no id get this one."""
        self._repeated.add(id(known))
        if known.get("id") != repeat["id"]:
            if self._items and self._items[0] is known:
                self._items.popleft()
            self._by_id[repeat["id"]] = known
            self._known[_LIKENESSES[0](repeat)].append(known)
        if "id" not in known and (result := self._results.get(id(known))):
            known["id"] = result["tool_call_id"] = repeat["id"]

    def _answered_by(self, call_id: str) -> Json:
        """Return the call for a result that comes without it, or a stand-in if the transcript has no such call.

        A result with an unknown id answers the oldest call that has an item's id. That is because OpenLLMetry records a
        call of the Responses API under its item's id, but the result under the call's.
        """
        if call_id not in self._by_id:
            self._by_id[call_id] = self._items.popleft() if self._items else {"id": call_id}
            self._known[None].append(self._by_id[call_id])  # keeps it alive, so that no other call gets its identity
        return self._by_id[call_id]


def hashable(value: Any) -> Hashable:
    """Return a hashable form of a JSON value, so that equal values give equal dictionary keys."""
    if isinstance(value, dict):
        return frozenset((key, hashable(each)) for key, each in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list) else value
