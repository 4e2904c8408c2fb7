"""The queue of jobs, on DBOS."""
