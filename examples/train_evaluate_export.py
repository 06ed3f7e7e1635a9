"""Train briefly with the example plugin, evaluate and export: python examples/train_evaluate_export.py RUN_DIRECTORY"""

import sys
from pathlib import Path

import cref_cli


def main(run_directory: Path) -> None:
    overrides = ["train.num_envs=16", "terrain.num_variants=1"]
    profile = cref_cli.load_profile(Path(__file__).with_name("my_profile.toml"), overrides)
    training = cref_cli.train_policy(profile, output_directory=run_directory, max_env_steps=900)
    print(f"trained for {training.metrics['env_steps']} steps")

    policy = cref_cli.load_policy(run_directory)
    evaluation = cref_cli.evaluate_policy(policy, terrain="gap", level="easy", episode_count=2)
    print(f"success rate {evaluation.success_rate:.2f}")

    export = cref_cli.export_policy(run_directory, run_directory / "policy.onnx")
    print(f"wrote {export.output_path}")


if __name__ == "__main__":  # Training starts worker processes, which import this module.
    main(Path(sys.argv[1]))
