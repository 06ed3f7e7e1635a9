"""The control loop's side of `cref run --input cmd-vel`. All ROS 2 calls are in the process of `ros.navigation`."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.operator_input import InputDevice, Mode, OperatorInput
from cref_cli.deployment.processes import LineChannel, spawn_worker
from cref_cli.deployment.session import RobotInterface
from cref_cli.deployment.telemetry import Telemetry
from cref_cli.errors import InputError

COMMAND_TIMEOUT_S = 0.5
DIAGNOSTICS_TOPIC = "/diagnostics"
_ZERO_VELOCITY = (0.0, 0.0, 0.0)


class VelocitySample(NamedTuple):
    """The latest velocity command from the navigation stack.

    Attributes:
        timestamp_s: When it was issued, on the controller's clock.
        velocity: Forward and left velocity (m/s), and yaw rate (rad/s).
        error: Why the topic cannot be used, or "".
    """

    timestamp_s: float = -math.inf
    velocity: tuple[float, float, float] = _ZERO_VELOCITY
    error: str = ""


def create_velocity_sample(velocity: tuple[float, float, float], age_s: float, now_s: float) -> VelocitySample:
    """Create the sample of a command that is received at `now_s`, and is `age_s` old by its publisher's clock."""
    if abs(age_s) > COMMAND_TIMEOUT_S:
        return VelocitySample(
            error=f"its last timestamp differs from this computer's clock by over {COMMAND_TIMEOUT_S:g} s; "
            "synchronize the clocks, and disable use_sim_time"
        )
    return VelocitySample(now_s - max(age_s, 0.0), velocity)


def check_velocity_sample(sample: VelocitySample, now_s: float) -> str:
    """Return why `sample` must stop the robot at `now_s`, or "". A zero command never expires: Nav2 idles after one."""
    if sample.error:
        return sample.error
    if not all(map(math.isfinite, sample.velocity)):
        return "its last command is not finite"
    if any(sample.velocity) and now_s - sample.timestamp_s > COMMAND_TIMEOUT_S:
        return f"its last command is older than {COMMAND_TIMEOUT_S:g} s"
    return ""


class NavigationInput:
    """An `InputDevice` that replaces the sticks of `operator_device` with the commands of `topic`.

    Every button, including the dead-man switch and damping, comes from `operator_device` alone.
    """

    def __init__(self, operator_device: InputDevice, channel: LineChannel, topic: str) -> None:
        self._operator_device, self._channel, self._topic = operator_device, channel, topic
        self._sample = VelocitySample()
        labels = operator_device.control_labels
        self.control_labels = labels._replace(walk=f"{labels.dead_man} and publish on {topic}")

    def poll_input(self, now_s: float, mode: Mode) -> OperatorInput:
        """See `InputDevice`."""
        operator_input = self._operator_device.poll_input(now_s, mode)
        try:
            error = self._update_sample(now_s)
        except Exception as exception:  # Raising would discard a press of the damping button.
            error = f"the navigation process sent invalid data: {exception!r}"
            self._sample = VelocitySample(error=error)
        return operator_input._replace(
            velocity_command=_ZERO_VELOCITY if error else self._sample.velocity,
            velocity_command_error=error and f"{self._topic}: {error}",
        )

    def _update_sample(self, now_s: float) -> str:
        if lines := self._channel.receive_lines():
            timestamp_s, (forward, left, yaw), error = json.loads(lines[-1])
            self._sample = VelocitySample(timestamp_s, (forward, left, yaw), error)
        if self._channel.is_closed:
            return "the navigation process has exited"
        return check_velocity_sample(self._sample, now_s)


@contextmanager
def open_navigation(robot_interface: RobotInterface, config: DeployConfig) -> Iterator[RobotInterface]:
    """Yield `robot_interface`, changed to follow `config.cmd_vel_topic` and to publish odometry and diagnostics."""
    if len({config.cmd_vel_topic, config.odometry_topic, DIAGNOSTICS_TOPIC}) < 3:
        raise InputError(
            f"deploy.cmd_vel_topic ({config.cmd_vel_topic}), deploy.odometry_topic ({config.odometry_topic}) "
            f"and {DIAGNOSTICS_TOPIC} must be different topics"
        )
    try:
        from cref_cli.deployment.ros.navigation import run_navigation_process
    except ImportError as error:
        raise InputError(
            f"--input cmd-vel needs ROS 2 with geometry_msgs, nav_msgs and diagnostic_msgs ({error}): "
            "use container/run, or source the setup.bash of a ROS 2 installation for this Python"
        ) from None
    with spawn_worker("navigation process", partial(run_navigation_process, config)) as connection:
        channel = LineChannel(connection)
        yield replace(
            robot_interface,
            input_device=NavigationInput(robot_interface.input_device, channel, config.cmd_vel_topic),
            on_step=lambda record: channel.send_json(Telemetry.from_record(record)),
        )
