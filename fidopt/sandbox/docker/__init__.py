"""The Docker runtime. Only `fidopt.sandbox.choice` imports it from outside."""
