"""Makes the calls to systems, evaluators and models, with concurrency, time-outs, retries and replay of replies."""
