"""The engine runs links. It has the job, the run's state, the caches of links and of calls, and the executors."""
