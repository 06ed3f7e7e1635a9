"""A strict test double of Isaac Gym Preview 4, with MuJoCo's dynamics and Isaac Gym's documented rules and quirks."""

import sys

if "torch" in sys.modules:
    raise ImportError("PyTorch was imported before isaacgym modules")
print("Importing module 'gym_38'", flush=True)
