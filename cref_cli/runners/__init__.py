"""Runners, which perform one training iteration, and the loop, logging and processes around them."""
