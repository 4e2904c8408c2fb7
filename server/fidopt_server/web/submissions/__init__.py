"""Routes for submissions, quotas and downloads."""
