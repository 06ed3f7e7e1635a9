"""The Simulator protocol and its back ends."""
