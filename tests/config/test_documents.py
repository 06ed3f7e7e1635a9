"""Reading, merging and limits of raw profile documents."""

import os
import subprocess
import sys

import pytest

from cref_cli.config.documents import MAX_EXTENDS_DEPTH, MAX_NESTING_DEPTH, get_override_keys, load_document
from cref_cli.config.loading import load_profile, parse_stored_profile
from cref_cli.errors import InputError

NESTING_MESSAGE = f"more than {MAX_NESTING_DEPTH} (levels|parts)"
OVERSIZED_ASSIGNMENTS = {
    "array beyond the parser's limit": ("train.seed=" + "[" * 5000 + "]" * 5000, NESTING_MESSAGE),
    "array within the parser's limit": ("train.seed=" + "[" * 300 + "]" * 300, NESTING_MESSAGE),
    "inline table": ("train.seed=" + "{a=" * 5000 + "1" + "}" * 5000, NESTING_MESSAGE),
    "key beyond the parser's limit": ("a." * 5000 + "a=1", NESTING_MESSAGE),
    "key within the parser's limit": ("a." * 990 + "a=1", NESTING_MESSAGE),
    "decimal integer": ("train.seed=" + "9" * 5000, "64 bits"),
    "hexadecimal integer": ("train.seed=0x" + "f" * 5000, "64 bits"),
}


def write_profile_chain(directory, profile_count):
    (directory / "1.toml").write_text("train.seed = 7")
    for index in range(2, profile_count + 1):
        (directory / f"{index}.toml").write_text(f'extends = "{index - 1}.toml"')
    return str(directory / f"{profile_count}.toml")


def test_extends_chain_at_limit_loads(tmp_path):
    assert load_profile(write_profile_chain(tmp_path, MAX_EXTENDS_DEPTH)).train.seed == 7


@pytest.mark.parametrize("profile_count", [MAX_EXTENDS_DEPTH + 1, 1500])
def test_extends_chain_over_limit_is_rejected(tmp_path, profile_count):
    with pytest.raises(InputError, match=f"{profile_count}.toml .* more than {MAX_EXTENDS_DEPTH} profiles"):
        load_profile(write_profile_chain(tmp_path, profile_count))


@pytest.mark.parametrize("case", OVERSIZED_ASSIGNMENTS)
def test_oversized_value_is_rejected_from_every_source(tmp_path, case):
    assignment, expected_message = OVERSIZED_ASSIGNMENTS[case]
    path = tmp_path / "profile.toml"
    path.write_text(assignment)
    with pytest.raises(InputError, match=expected_message):
        load_profile(str(path))
    with pytest.raises(InputError, match=expected_message):
        load_profile(overrides=[assignment])
    with pytest.raises(InputError, match=expected_message):
        parse_stored_profile(assignment)


@pytest.mark.parametrize(
    ("text", "expected_ending"),
    [("[train]\r\nseed =\xa07\r\n", r"'seed =\xa07'"), ("```toml\n[train]\n```", "'```toml'"), ("a = [1,\n", "''")],
)
def test_syntax_error_quotes_its_line(text, expected_ending):
    with pytest.raises(InputError, match="not valid TOML") as raised:
        parse_stored_profile(text)
    assert str(raised.value).endswith(expected_ending)


@pytest.mark.slow
def test_profile_show_prints_utf8_in_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "cref_cli", "profile", "show", "--set", r'description="Zo\u00eb"']
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=60)
    assert result.returncode == 0 and 'description = "Zoë"' in result.stdout


def test_load_profile_relative_extends_applies_parent_then_overrides(tmp_path):
    directory = tmp_path / "mes profils é"
    directory.mkdir()
    (directory / "base.toml").write_text('extends = "x2-paper"\n[camera]\npitch_deg = 50\nhz = 10\n')
    (directory / "mine.toml").write_bytes('\ufeffextends = "base.toml"\r\n[camera]\r\nhz = 25 # é\r\n'.encode())
    profile = load_profile(directory / "mine.toml", ["ppo.num_learning_epochs = 7"])
    assert (profile.camera.pitch_deg, profile.camera.hz) == (50, 25)
    assert (profile.train.num_envs, profile.ppo.num_learning_epochs) == (4096, 7)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'extends = "p.toml"', "extends itself"),
        (b'extends = "x2-papr"', "nearest is 'x2-paper'"),
        (b'extends = "missing.toml"', "there is no profile file"),
        (b'extends = "a\\u0000.toml"', "is invalid"),
        (b"extends = 3", "extends = 3 must be"),
        (b"format_version = 3", "upgrade cref"),
        (b"[camera", "not valid TOML"),
        ("[camera]".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 1_000_001, "too large"),
        (b"", "is empty"),
        (b"rewards = 3\n[shaping]\nlean = 0.1", "rewards is a section"),
        (b"[terrain]\nshares = 3", "terrain.proportions is a section"),
        (b'plugins = "a.py"', "must be a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_load_profile_invalid_file_raises_input_error(tmp_path, content, expected_message):
    (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        load_profile(tmp_path / "p.toml")


def test_load_document_paths_are_relative_to_their_file(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/parent.toml").write_text('plugins = ["a.py"]\nrobot.model = "g1.toml"')
    (tmp_path / "child.toml").write_text('extends = "lab/parent.toml"\nplugins = ["b.py", "lab/a.py"]')
    document = load_document(tmp_path / "child.toml")
    assert document["plugins"] == [str(tmp_path / "lab/a.py"), str(tmp_path / "b.py")]
    assert document["robot"]["model"] == str(tmp_path / "lab/g1.toml")
    assert load_document()["robot"]["model"] == "x2-ultra"


def test_load_document_result_does_not_alias_cached_base():
    load_document()["camera"]["position"][0] = 9.0
    assert load_document()["camera"]["position"][0] == 0.1


def test_get_override_keys_expands_reward_shorthand():
    overrides = ["rewards.feet_slip={start=0, end=1}", "camera={hz=10, pitch_deg=3}", "ppo.gamma={start=0, end=1}"]
    assert get_override_keys(overrides) == ["rewards.feet_slip.weight", "camera.hz", "camera.pitch_deg", "ppo.gamma"]


def test_unknown_stored_key_asks_for_upgrade():
    with pytest.raises(InputError, match=r"ppo\.future_key.*upgrade cref"):
        parse_stored_profile("format_version = 2\nppo.future_key = 1")


def test_loaded_profile_as_source_raises():
    with pytest.raises(InputError, match="name or a path; got a Profile"):
        load_document(load_profile())
