"""`fidopt check`: runs an algorithm as the server would, on a case whose answer is known, and says what is wrong."""
