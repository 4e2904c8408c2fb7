"""What is taken away from a challenge: its archive, and its participants and entries as CSV."""
