"""This package makes calls. It holds concurrency, time-outs, the retry policy, HTTP and the model providers."""
