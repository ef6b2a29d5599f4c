"""The `similarity` evaluator, with embeddings from an address and from a function."""

import pytest
from support.projects import floor

from sevenlink.errors import ConfigError

VECTORS = {"east": [2, 0], "north": [0, 1], "between": [3, 4], "west": [-1, 0], "void": [0, 0], "short": [1]}
PAIRS = [("between", "east", 0.6), ("between", ["east", "north"], 0.8), ("west", "east", -1), (" ", "east", -1)]


def compared(project, pairs, **settings):
    project.write("embedding.py", f"def embed(texts):\n    return [{VECTORS}[text] for text in texts]")
    rows = [{"id": i, "input": i, "output": said, "expected": wanted} for i, (said, wanted, *_) in enumerate(pairs)]
    evaluators = [{"type": "similarity", "criterion": "ok", **settings}]
    return project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate=floor(-0.999))


def test_the_cosine_of_embeddings_from_a_function(project):
    summary = compared(project, PAIRS, callable="embedding:embed").run()
    assert summary.metrics[0].estimate == pytest.approx(sum(cosine for *_, cosine in PAIRS) / 4)
    assert project.run().calls["evaluators"].made == 0
    assert project.cli("verify", "latest").code == 0


def test_the_cosine_of_embeddings_from_an_address_which_is_metered_and_no_judge(project, serve):
    def answer(request):
        data = [{"index": i, "embedding": VECTORS[text]} for i, text in enumerate(request.body["input"])]
        return 200, {"object": "list", "data": data[::-1], "usage": {"prompt_tokens": 7, "total_tokens": 7}}

    server = serve(answer)
    summary = compared(project, PAIRS, base_url=f"{server.url}/v1", model="e", parameters={"dimensions": 2}).run()
    assert summary.metrics[0].estimate == pytest.approx(sum(cosine for *_, cosine in PAIRS) / 4)
    assert (summary.usage["judge"].input_tokens, summary.judges) == (21, [])
    assert {(each.path, each.body["model"], each.body["dimensions"]) for each in server.requests} == {
        ("/v1/embeddings", "e", 2)
    }
    assert (project.run().calls["evaluators"].made, len(server.requests)) == (0, 3)
    assert project.cli("verify", "latest").code == 0


def test_an_embedding_without_a_direction_is_missing(project):
    pairs = [("east", "east"), ("void", "east"), ("short", "east")]
    (metric,) = compared(project, pairs, callable="embedding:embed").run().metrics
    assert (metric.estimate, metric.missing) == (1, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "give either model or callable"),
        ({"callable": "embedding:embed", "base_url": "http://127.0.0.1:9"}, "`base_url` does not go with `callable`"),
        ({"model": "e", "provider": "openai_compatible"}, "needs a `base_url`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(project, settings, message):
    with pytest.raises(ConfigError, match=message):
        compared(project, PAIRS, **settings).run()
