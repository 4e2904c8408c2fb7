"""Runs each case as a job of a Slurm cluster, in Apptainer."""
