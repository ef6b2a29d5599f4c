# An app that calls a model, so this suite needs an OpenAI-compatible server.
#   With none at hand:  python stand_in.py sevenlink run suite.yaml
#   With your own:      LLM_URL=http://127.0.0.1:8000/v1 LLM_MODEL=NAME sevenlink run suite.yaml
# The cases are model-written and model-labelled.
version: 1
name: router
dataset: cases.jsonl
system:
  callable: app:route
  replay: ["127.0.0.1:8768"]  # reuse this server's replies, as those of a vendor's own address are
evaluators:
  - {type: exact_match, criterion: intent_ok, expected_field: label}
gate:
  rules:
    - {id: intent-floor, metric: intent_ok, min: 0.80}
