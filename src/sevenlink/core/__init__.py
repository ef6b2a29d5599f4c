"""What every layer shares: JSON values, text, time, secrets, limits and the base of users' models."""
