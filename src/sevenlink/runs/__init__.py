"""This package builds a Job from a user's request, and takes the job from its registration to its summary."""
