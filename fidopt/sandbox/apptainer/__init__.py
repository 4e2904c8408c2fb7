"""The Apptainer runtime, which needs neither Docker nor root. The Slurm runtime builds on it."""
