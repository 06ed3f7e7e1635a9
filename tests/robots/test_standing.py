import pytest

from cref_cli.robots.model import load_robot_model, parse_robot_model
from cref_cli.robots.standing import check_standing

SOURCE = load_robot_model().source


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("nominal = -0.363", "nominal = -0.1", "the soles are tilted by 0.26 rad"),
        ("com = [-0.00019, 0.0006,", "com = [0.6, 0.0006,", "outside the soles"),
        ("-0.22], radius = 0.048", "-0.22], radius = 0.14", "touches"),
        ("2.407]\ntorque_limit = 120.0", "2.407]\ntorque_limit = 5.0", "it falls"),
    ],
)
def test_check_standing_names_cause_of_failure(old_text, new_text, expected_message):
    assert old_text in SOURCE
    assert expected_message in check_standing(parse_robot_model(SOURCE.replace(old_text, new_text))).error
