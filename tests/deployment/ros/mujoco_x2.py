"""Runs the MuJoCo robot for `ros_x2.py`, whose interpreter has no MuJoCo. Each input line is a mode for the gantry."""

import sys
from pathlib import Path

from deployment_support import make_controller

from cref_cli.deployment.operator_input import Mode
from cref_cli.sim2sim.input_devices import ScriptedInput
from cref_cli.sim2sim.interface import open_simulated_robot
from cref_cli.terrains.builder import build_flat_terrain

with open_simulated_robot(
    make_controller(Path(sys.argv[1])), build_flat_terrain(2000), ScriptedInput(0)
) as robot_interface:
    print(robot_interface.open_command_writer.args[0], flush=True)
    for line in sys.stdin:
        robot_interface.on_mode(Mode(line.strip()))
