"""The systems that every tool is given. They take no time, so what is measured is the harness."""


def answer(case: dict[str, str]) -> dict[str, str]:
    return {"label": "refund" if "refund" in case["question"] else "other"}


def reply(message: str) -> dict[str, str]:
    return answer({"question": message})


def answer_at_length(case: dict[str, str]) -> dict[str, str]:
    """100 KB that neither repeats nor compresses to nothing."""
    import random

    return answer(case) | {"text": random.Random(case["question"]).randbytes(50_000).hex()}
