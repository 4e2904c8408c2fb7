"""The steps that the command line and the server share: stage a case, run it, accept its outputs and score them."""
