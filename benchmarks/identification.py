"""Measures how well `cref identify` recovers planted parameters: python benchmarks/identification.py [TRIAL_COUNT]."""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from identification_support import PlantedParameters, make_controller, write_excitation_log

from cref_cli.commands.identify import DEFAULT_MASS_ERROR
from cref_cli.deployment.recording.replay import McapLogReader
from cref_cli.deployment.recording.series import read_series
from cref_cli.identification.estimates import PRECISIONS, identify_parameters


def run_trial(path, seed, suspension, mass_error):
    """Return each estimate with its planted value. Each link's mass is wrong by up to `mass_error`."""
    rng, robot = np.random.default_rng(seed), make_controller().robot
    planted = PlantedParameters(
        rng.integers(2, 19) / 1000,
        rng.uniform(0.85, 1.1),
        np.tile([2.0, 2.0, 2.0, 2.0, 0.8, 0.6], 2) * rng.uniform(0.2, 1, 12),
        np.tile([0.06, 0.06, 0.06, 0.06, 0.03, 0.02], 2) * rng.uniform(0.4, 1, 12),
    )
    mass_scale = rng.uniform(1 - mass_error, 1 + mass_error, len(robot.links))
    write_excitation_log(path, planted, suspension=suspension, link_mass_scale=mass_scale, seed=seed)
    result = identify_parameters(read_series(McapLogReader(path)), robot, mass_error)
    return zip(result.estimates, planted.get_values(), strict=True)


def main():
    seeds = range(1, 1 + (int(sys.argv[1]) if sys.argv[1:] else 10))
    for suspension, mass_error in ("weld", 0.0), ("rope", DEFAULT_MASS_ERROR):
        with tempfile.TemporaryDirectory() as directory:
            pairs = [pair for seed in seeds for pair in run_trial(Path(directory, "log"), seed, suspension, mass_error)]
        for parameter in PRECISIONS:
            selected = [(estimate, value) for estimate, value in pairs if estimate.parameter == parameter]
            determined = [(estimate, value) for estimate, value in selected if estimate.value is not None]
            covered_count = sum(each.interval[0] <= value <= each.interval[1] for each, value in determined)
            errors = [abs(each.value - value) for each, value in determined] or [np.nan]
            print(
                f"{suspension}, mass error {mass_error}: {parameter}: {len(determined)} of {len(selected)} determined, "
                f"{covered_count} in the interval; error median {np.median(errors):.2g}, max {max(errors):.2g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
