"""Routes for the queue, monitoring and the API reference."""
