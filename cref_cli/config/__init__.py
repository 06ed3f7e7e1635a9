"""Profiles: their schema, loading and migrations, and the registries of extensions."""
