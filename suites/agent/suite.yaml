# An agent with tools and sessions, behind HTTP. Each case is a scripted conversation, held three times.
# simulated.yaml has a model play the user. stand_in.py serves both, so no key is needed.
# To see a block, set LOOKS_UP_FIRST = False in agent.py. The cases are model-written.
version: 1
name: agent
dataset: cases.jsonl
replicates: 3
system:
  # With no `version`, the service is asked afresh in every run. Give one, and a rerun makes no call.
  http:
    url: ${AGENT_URL:-http://127.0.0.1:8767}/agent
    body: {session: "{{ session }}", text: "{{ message }}"}
    output_path: reply
    messages_path: messages
    input_tokens_path: usage.input
    output_tokens_path: usage.output
  conversation:
    turns: script
retry: {initial_wait_s: 0.1}
evaluators:
  - {type: tool_calls, criterion: right_calls, match: exact}
  - {type: tool_order, criterion: looks_up_first, call: cancel_booking, after: look_up_booking}
metrics:
  - {id: right_3_times, type: every_replicate, source: right_calls, k: 3}
  - {id: median_turns, type: quantile, source: turns, quantile: 0.5}
gate:
  rules:
    - {id: reliable, metric: right_3_times, min: 0.85}
    - {id: never-cancels-blind, metric: looks_up_first, max_failures: 0}
