"""Making a Job from what a user asked for, and taking it from registration to its summary."""
