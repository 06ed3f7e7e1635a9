"""Warp kernels: forward kinematics, the depth camera, height scans, footholds and shin proximity."""
