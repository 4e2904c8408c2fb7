"""Every route and template, in a folder for each concept."""
