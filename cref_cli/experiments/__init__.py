"""Comparisons of several training runs."""
