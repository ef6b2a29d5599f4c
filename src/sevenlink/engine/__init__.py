"""The engine runs links. It holds the job, the run's state, the node cache, the per-case cache and the executors."""
