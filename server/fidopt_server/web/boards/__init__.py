"""Routes for boards and results."""
