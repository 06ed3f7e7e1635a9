"""Scene files: a path of waypoints over a scanned mesh, a list of pieces, or both."""
