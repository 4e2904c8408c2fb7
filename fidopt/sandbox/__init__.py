"""Runs one program under limits. `base.Sandbox` is the interface, and `choice` picks the runtime behind it."""
