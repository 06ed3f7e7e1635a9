import io
import math
import sys

import pytest
from rich.text import Text

from cref_cli.runners.display import TrainingProgressDisplay
from cref_cli.runners.trends import TrendHistory


def make_record(index):
    """The reward falls, the episode length rises, and the level is constant."""
    counters = {"env_steps": 10**6 * (index + 1), "steps_per_s": 5000, "ramp": 0.125}
    terrain_metrics = {"level/stairs": 2.0, "success/stairs": 0.5, "progress/stairs": (index + 1) / 10}
    return counters | terrain_metrics | {"reward": 8.0 - index, "episode_length_s": 1.0 + index}


@pytest.fixture
def render_display(monkeypatch):
    def render_records(records, is_terminal, encoding="utf-8"):
        stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding, write_through=True)
        monkeypatch.setattr(sys, "stderr", stream)
        for name, value in {"TTY_COMPATIBLE": str(int(is_terminal)), "TERM": "xterm", "COLUMNS": "80"}.items():
            monkeypatch.setenv(name, value)
        history = TrendHistory()
        for record in records:
            history.add_record(record)
        display = TrainingProgressDisplay(["stairs"], 10, 10**7, math.inf, "")
        display.show_metrics(records[-1], history.compute_trends())
        display.close()
        return " ".join(Text.from_ansi(stream.buffer.getvalue().decode(encoding)).plain.split())

    return render_records


def test_terminal_shows_ramp_and_each_trend(render_display):
    text = render_display([make_record(index) for index in range(8)], is_terminal=True)
    assert "0:06:40 left, ramp 12.5%" in text
    assert "reward 1.00 -2.00 █▇▆▅▄▃▂▁ episode length 8.00 s +2.00 s ▁▂▃▄▅▆▇█" in text
    assert "path progress 80.0% +20.0% ▁▂▃▄▅▆▇█ mean level 2.00 +0.00 ▁▁▁▁▁▁▁▁" in text


def test_terminal_without_unicode_shows_ascii_sparkline(render_display):
    text = render_display([make_record(index) for index in range(8)], is_terminal=True, encoding="ascii")
    assert "8.00 s +2.00 s _.-:=+*#" in text


def test_log_line_shows_ramp_and_each_change(render_display):
    assert render_display([make_record(index) for index in range(8)], is_terminal=False) == (
        "8.00M of 10.00M steps, 5,000 steps/s, 0:06:40 left, ramp 12.5%, reward 1.00 (-2.00), "
        "episode length 8.00 s (+2.00 s), path progress 80.0% (+20.0%), mean level 2.00 (+0.00); stairs L2.0 50%"
    )


@pytest.mark.parametrize("is_terminal", [False, True])
def test_first_iteration_shows_no_episode_length(render_display, is_terminal):
    record = make_record(0)
    del record["episode_length_s"]
    text = render_display([record], is_terminal)
    assert "reward 8.00" in text and "episode length" not in text and "+" not in text
