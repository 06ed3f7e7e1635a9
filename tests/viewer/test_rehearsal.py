import json
import re
import socket

import numpy as np
import pytest
from deployment_support import TINY_ONNX_PATH

from cref_cli.deployment.robot import JOINT_NAMES, RobotState
from cref_cli.export.metadata import build_metadata
from cref_cli.sim2sim.transport import create_sensor_buffers, pack_state
from cref_cli.viewer.rehearsal import RehearsalReader


def test_snapshot_has_joints_in_robot_order_and_loads_over_limits(shipped_policy, tmp_path):
    robot = shipped_policy.robot
    camera = build_metadata(shipped_policy.profile, robot, 0).camera
    state_buffer, depth_buffer = create_sensor_buffers(tmp_path, camera, 31)
    reader = RehearsalReader(tmp_path, robot, camera)
    assert reader.read_snapshot() is None
    values, base_pose_w = -np.arange(len(JOINT_NAMES), dtype=float), np.array([1, 2, 3, 0, 0, 0, 1])
    state = RobotState(0.0, np.zeros(3), np.zeros(3), values, 2 * values, joint_torque=3 * values)
    state_buffer.write_sample(1.0, pack_state(state, base_pose_w))
    depth_buffer.write_sample(1.0, np.full(camera.height * camera.width, 1.5))
    reader.read_snapshot()
    snapshot = reader.read_snapshot()
    assert (snapshot.depth_m == 1.5).all(), "the last frame is held until the next one"
    assert snapshot.pose.tolist() == [*base_pose_w, *(-JOINT_NAMES.index(name) for name in robot.joint_names)]
    knee_value = JOINT_NAMES.index("right_knee_joint")
    knee_loads = snapshot.leg_loads[:, robot.get_joint_index("right_knee_joint")]
    assert knee_loads == pytest.approx([3 * knee_value / 120, 2 * knee_value / 11.94])


@pytest.mark.slow
def test_run_view_keeps_json_output_and_closes_its_port(cli):
    result = cli("run", "--robot", "sim", "--policy", TINY_ONNX_PATH, "--view", "--check", "--json")
    assert json.loads(result.out)["robot"] == "sim"
    port = int(re.search(r"Open http://localhost:(\d+)", result.err)[1])
    with socket.create_server(("127.0.0.1", port)) as listener:
        assert listener.getsockname()[1] == port


def test_view_is_rejected_for_real_robot(cli, monkeypatch):
    monkeypatch.delattr("cref_cli.commands.run._open_hardware")  # Even without the guard, nothing can connect.
    result = cli("run", "--robot", "x2-ultra", "--policy", TINY_ONNX_PATH, "--view")
    assert result.code == 2 and "--view is for --robot sim" in result.err
