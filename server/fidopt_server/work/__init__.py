"""The worker, the kinds of job, and what advances a phase."""
