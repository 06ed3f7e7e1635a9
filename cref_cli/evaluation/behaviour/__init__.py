"""The behaviour protocol: what an operator relies on, measured on the exported file."""
