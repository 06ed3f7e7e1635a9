"""Adapters that present the environment to other reinforcement learning libraries."""
