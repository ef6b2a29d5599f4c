"""Tells a model's answer from the reasoning that it wrote into the same text."""

import re

_NAME = r"(?:think|thinking|thought)"
_OPENING = re.compile(rf"<{_NAME}>|\[THINK\]", re.IGNORECASE)
_CLOSING = re.compile(rf"</{_NAME}>|\[/THINK\]", re.IGNORECASE)
_TAG_OR_CODE = re.compile(rf"```.*?(?:```|\Z)|`[^`\n]*`|({_OPENING.pattern})", re.IGNORECASE | re.DOTALL)


def split_reasoning(text: str, asked: str) -> tuple[str | None, str | None]:
    """The answer and the reasoning. A reply that never leaves its reasoning has no answer.

    Some chat templates put the opening tag in the prompt, so it may be absent. A tag in code is being quoted, and so
    may be one that the request (`asked`) holds: such a tag counts only at the start of the reply.
    """
    if not (_OPENING.search(text) or _CLOSING.search(text)):
        return text, None
    may_quote = bool(_OPENING.search(asked) or _CLOSING.search(asked))
    answer, reasoning, position = list[str](), list[str](), 0
    closing = _CLOSING.search(text)
    if closing and not may_quote and not _OPENING.search(text, 0, closing.start()) and text[closing.start() - 1] != "`":
        reasoning, position = [text[: closing.start()]], closing.end()
    scanned, has_answer = position, False
    while found := _TAG_OR_CODE.search(text, scanned):
        has_answer = has_answer or bool(text[scanned : found.start()].strip()) or not found[1]
        scanned = found.end()
        if not found[1]:
            continue
        closing = _CLOSING.search(text, scanned)
        if has_answer and (may_quote or not closing):
            break
        if not closing:
            return None, "\n\n".join([*reasoning, text[scanned:]]).strip()
        answer.append(text[position : found.start()])
        reasoning.append(text[scanned : closing.start()])
        position = scanned = closing.end()
    if not reasoning:
        return text, None
    return "".join([*answer, text[position:]]).strip(), "\n\n".join(reasoning).strip() or None
