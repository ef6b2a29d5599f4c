"""Reads users' files (text, JSON, tables and traces), and the messages and replies of models in providers' forms."""
