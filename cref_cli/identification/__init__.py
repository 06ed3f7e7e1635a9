"""System identification: fits actuator parameters to a deployment log of a suspended robot."""
