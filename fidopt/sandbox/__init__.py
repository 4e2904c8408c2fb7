"""Runs one program under limits, in a container or as a local process."""
