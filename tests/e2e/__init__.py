"""Real processes, servers and a browser."""
