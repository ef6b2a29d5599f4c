"""Making calls: concurrency, time-outs, the retry policy, HTTP and model providers."""
