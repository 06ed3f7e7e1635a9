import json
from pathlib import Path

import pytest
from robot_support import BIPED_MJCF

STORED_ROBOT_PATH = Path(__file__).parents[1] / "data" / "robot-v2.toml"


@pytest.mark.slow
def test_show_of_imported_robot_draws_vendor_model_too(cli):
    from matplotlib.image import imread

    Path("mini.xml").write_text(BIPED_MJCF)
    assert json.loads(cli("robot", "import", "mini.xml", "--out", "mini.toml", "--json").out)["stands"]
    result = cli("robot", "show", "mini.toml")
    assert result.code == 0 and "8.80 kg" in result.out and "terrain.riser_height_range" in result.out
    Path("mini.xml").unlink()
    assert "only the robot file is drawn" in cli("robot", "show", "mini.toml", "--out", "alone.png").err
    assert imread("mini.png").shape[1] > 1.5 * imread("alone.png").shape[1]


@pytest.mark.slow
def test_show_of_robot_that_cannot_stand_exits_with_1(cli):
    Path("weak.toml").write_text(STORED_ROBOT_PATH.read_text().replace("torque_limit = 20.0", "torque_limit = 0.2"))
    result = cli("robot", "show", "weak.toml", "--json")
    assert result.code == 1 and "it falls" in json.loads(result.out)["standing_error"]


@pytest.mark.parametrize(
    "arguments", [("import", "mini.xml", "--out", "mine.toml"), ("show", "g1", "--out", "mine.png")], ids=lambda a: a[0]
)
def test_command_keeps_existing_file(cli, arguments):
    Path("mini.xml").write_text(BIPED_MJCF)
    Path(arguments[-1]).write_text("edited")
    result = cli("robot", *arguments)
    assert (result.code, Path(arguments[-1]).read_text()) == (2, "edited") and "so it is kept" in result.err


def test_show_with_model_of_another_robot_exits_with_2(cli):
    Path("mini.xml").write_text(BIPED_MJCF)
    result = cli("robot", "show", "g1", "--model", "mini.xml")
    assert result.code == 2 and "has no joint left_ankle_pitch_joint" in result.err
