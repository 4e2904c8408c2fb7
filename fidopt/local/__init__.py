"""One machine's work: running, scoring, tuning and checking methods, and the results under `results/`."""
