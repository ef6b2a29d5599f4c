"""Code that every layer shares: JSON values, text, time, secrets, limits and the base class of users' settings."""
