"""What earlier releases offered and stored, which must keep working."""
