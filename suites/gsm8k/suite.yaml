# GSM8K (Cobbe et al., OpenAI, MIT licence): github.com/openai/grade-school-math
# Needs example_model_solutions.jsonl in $PUBLIC_DATA/gsm8k (an absolute path).
# `sweep` ranks the four systems. For `run`, GSM8K_SYSTEM names the one whose solutions are taken.
version: 1
name: gsm8k
dataset:
  path: ${PUBLIC_DATA}/gsm8k/example_model_solutions.jsonl
  input: question
  expected: ground_truth
system:
  recorded:
    field: ${GSM8K_SYSTEM:-175b_verification}.solution
evaluators:
  - {type: numeric_match, criterion: correct, pattern: 'A: *(.*)'}
gate:
  rules:
    - {id: floor, metric: correct, min: 0.50}
variants:
  6b_finetuning: {recorded.field: 6b_finetuning.solution}
  6b_verification: {recorded.field: 6b_verification.solution}
  175b_finetuning: {recorded.field: 175b_finetuning.solution}
  175b_verification: {recorded.field: 175b_verification.solution}
