"""The networks: actors, depth encoders, the critic and their left-right symmetry."""
