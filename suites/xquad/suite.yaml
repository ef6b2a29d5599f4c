# XQuAD (Artetxe, Ruder and Yogatama, DeepMind, CC BY-SA 4.0): github.com/google-deepmind/xquad
# Needs the `examples` extra, and xquad.en.json and xquad.ar.json in $PUBLIC_DATA/xquad (an absolute path).
# This is the English suite. For the Arabic one, set XQUAD_LANGUAGE=arabic.
version: 1
name: xquad-${XQUAD_LANGUAGE:-english}
dataset:
  callable: corpus:${XQUAD_LANGUAGE:-english}
system:
  rag:
    retrieve: app:retrieve
    generate: app:generate
    depth: 20
    top_k: 2
    max_context_chars: 3000
  # NumPy is compiled, so what it reads cannot be seen. These two keys say what the outputs depend on.
  max_age: never
  inputs: {files: ["${PUBLIC_DATA}/xquad/xquad.*.json"], env: []}
concurrency: {system: 1}  # the work is all computation
evaluators:
  # The reader answers with a sentence, which is correct if it holds the annotated span.
  - {type: contains, criterion: answer_correct, field: answer, expected_field: answer}
  - {type: hit_rate, criterion: hit_at_2, k: 2}
  - {type: recall, criterion: recall_at_20, k: 20}
  - {type: mrr, criterion: mrr}
  - {type: ndcg, criterion: ndcg_at_10, k: 10}
  - {type: citation_validity, criterion: citations_ok, field: citations}
gate:
  rules:
    - {id: answer-floor, metric: answer_correct, min: 0.50}
    - {id: retrieval-floor, metric: hit_at_2, min: 0.75}
