# The same agent and rules, with a simulated user who is given each case's goal.
version: 1
name: agent-simulated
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
    user:
      provider: openai_compatible
      base_url: ${AGENT_URL:-http://127.0.0.1:8767}/v1
      model: stand-in
      prompt: "{{ input.goal }}"
      stop: "###STOP###"
    max_turns: 6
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
