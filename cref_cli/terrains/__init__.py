"""Terrains made of oriented boxes: their builder, generators, paths, tensors and mesh."""
