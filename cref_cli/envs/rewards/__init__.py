"""The built-in reward terms. Importing this package registers them.

Each term returns shape (N,), before weighting. Loading a profile imports these modules, so they use only tensor
methods and import torch only for type checking.
"""

from cref_cli.envs.rewards import foot_placement, gait, loads, paper, posture, tracking

__all__ = ["foot_placement", "gait", "loads", "paper", "posture", "tracking"]
