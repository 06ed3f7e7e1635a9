"""The deployment log and the status display, which run in a separate process."""
