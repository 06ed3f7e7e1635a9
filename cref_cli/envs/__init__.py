"""The locomotion environment: observations, commands, rewards, terminations, curriculum and randomization.

This file, `constants` and the `rewards` package import no torch, because loading a profile imports them.
"""
