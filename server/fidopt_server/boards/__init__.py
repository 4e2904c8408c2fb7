"""Stored boards: how they are built and read."""
