"""Playback of a policy, in a browser or as a video."""
