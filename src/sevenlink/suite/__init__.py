"""This package declares what a suite may contain, and reads a suite's file and its cases."""
