"""The robot model, its file format, its left-right symmetry, and its MJCF and URDF writers."""
