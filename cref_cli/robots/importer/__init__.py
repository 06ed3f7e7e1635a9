"""Converts a vendor's MJCF or URDF to a robot file. `convert.py` has the steps in order."""
