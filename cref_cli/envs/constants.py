"""Constants that the environment shares with the reward terms and the export."""

GRAVITY = 9.81
"""In m/s^2."""
CONTACT_FORCE_THRESHOLD = 5.0
"""A force above this counts as contact (N)."""
PROCESSOR_STATE_SIZE = 5
"""The rate-limited command (3), the time since it was last zero, and the age of the depth frame."""
