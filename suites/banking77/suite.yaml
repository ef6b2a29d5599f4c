# Banking77 (Casanueva et al., PolyAI, CC BY 4.0): github.com/PolyAI-LDN/task-specific-datasets
# Needs the `examples` extra, and train.csv and test.csv in $PUBLIC_DATA/banking77 (an absolute path).
version: 1
name: banking77
dataset:
  path: ${PUBLIC_DATA}/banking77/test.csv
  input: text
  expected: category
  repeats: independent  # one query occurs twice
system:
  callable: classifier:classify
  # scikit-learn is compiled, so what it reads cannot be seen. These two keys say what the outputs depend on.
  max_age: never
  inputs: {files: ["${PUBLIC_DATA}/banking77/train.csv"], env: []}
  timeout_s: 300
evaluators:
  - {type: classification, criterion: intent_ok}
gate:
  rules:
    - {id: floor, metric: intent_ok, min: 0.85}
