"""Clock synchronization between the depth camera and the host."""
