"""The engine runs links, the steps of a run. It has the job, the run's state, the caches and the executors."""
