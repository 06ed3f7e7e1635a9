"""Converts a depth camera's frames to the policy's input, and validates them."""
