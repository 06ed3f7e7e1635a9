"""The code that runs on the robot. It imports no torch, Warp, MuJoCo, scipy or training schema."""
