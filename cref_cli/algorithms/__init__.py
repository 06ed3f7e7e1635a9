"""PPO, distillation, rollout storage and the optimizer."""
