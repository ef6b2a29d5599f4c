"""What links run on: a job, its state, the node cache, and the per-case cache with its executors."""
