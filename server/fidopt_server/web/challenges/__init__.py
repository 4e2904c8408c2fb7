"""Routes for taking part in a challenge and for organising one."""
