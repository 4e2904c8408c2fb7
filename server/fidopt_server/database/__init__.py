"""The tables, their migrations, and the file store."""
