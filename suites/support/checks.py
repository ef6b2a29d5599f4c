"""The suite's own evaluator. It has its own file, so that editing it does not make the system be called again."""


def is_brief(message: str, output: dict[str, str], expected: dict[str, str]) -> tuple[bool, str]:
    if len(output["reply"].split()) > 25:
        return False, "the reply is over 25 words"
    return True, ""
