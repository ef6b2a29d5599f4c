# A chat model answers and a model judges, so this suite needs an OpenAI-compatible server.
#   With none at hand:  python stand_in.py sevenlink run suite.yaml
#   With your own:      LLM_URL=http://127.0.0.1:8000/v1 LLM_MODEL=NAME sevenlink run suite.yaml
# The first run exits 4, because the judge is not validated, and says what to do.
# The cases are model-written. example-labels.csv is model-labelled, and fits the stand-in's answers only.
version: 1
name: capitals
dataset: cases.jsonl
system:
  chat:
    provider: openai_compatible
    base_url: ${LLM_URL:-http://127.0.0.1:8766/v1}
    model: ${LLM_MODEL:-stand-in}
    system: Answer in one short sentence.
    prompt: What is the capital of {{ input.country }}?
    max_tokens: 100
    price: {input: 0.5, output: 2}
  max_age: 12h  # says that this server keeps its model for that long; without it, every run calls the model again
evaluators:
  - type: rubric_judge
    criterion: answer_correct
    provider: openai_compatible
    base_url: ${LLM_URL:-http://127.0.0.1:8766/v1}
    model: ${LLM_MODEL:-stand-in}
    rubric_file: rubric.txt
    temperature: 0
    max_tokens: 200
    price: {input: 0.5, output: 2}
metrics:
  - {id: p95_tokens, type: quantile, source: tokens, quantile: 0.95}
budget: {cost: 1}
gate:
  rules:
    - {id: mostly-right, metric: answer_correct, min: 0.40}
    - {id: brief, metric: p95_tokens, max: 150}
