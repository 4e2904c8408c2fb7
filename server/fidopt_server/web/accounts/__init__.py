"""Routes for accounts and signing in."""
