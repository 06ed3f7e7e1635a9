import time
import urllib.request

import imageio.v3 as imageio
import numpy as np
import pytest

from cref_cli.export.metadata import build_metadata
from cref_cli.viewer.browser import BrowserViewer

pytestmark = pytest.mark.slow


@pytest.fixture
def viewer(shipped_policy, create_session, appearance):
    metadata = build_metadata(shipped_policy.profile, shipped_policy.robot, 0)
    viewer = BrowserViewer(create_session, appearance, metadata, "all", "easy", 0)
    yield viewer
    viewer.server.stop()


def wait_until(viewer, condition, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s, f"the condition is still false after {timeout_s} s"
        time.sleep(0.05)
        viewer.update()


def count_scene_pixels(page):
    """Count the pixels of the robot, the frustum and the touchdown markers, outside the panel and the notification."""
    red, green, blue = imageio.imread(page.screenshot(timeout=60_000))[200:, :450, :3].astype(int).transpose(2, 0, 1)
    return {
        "robot": ((red > green + 30) & (green > blue + 30)).sum(),
        "frustum": (blue > red + 130).sum(),
        "touchdowns": ((red > green + 80) & (blue > green + 50)).sum(),
    }


def test_viewer_serves_page_on_localhost(viewer):
    assert viewer.server.get_host() == "127.0.0.1"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"<html" in opener.open(f"http://127.0.0.1:{viewer.server.get_port()}").read().lower()


def test_viewer_controls_set_command_and_terrain(viewer):
    viewer.command_sliders[0].value, viewer.command_sliders[2].value = -0.25, 0.5
    viewer.terrain_dropdown.value = "flat"
    for _ in range(25):  # Long enough for the command rate limit.
        viewer.update()
    assert viewer.session.terrain.is_open
    assert viewer.session.env.episode.command[0].tolist() == pytest.approx([-0.25, 0, 0.5])


def test_chromium_draws_scene_and_operates_controls(page, viewer):
    for _ in range(90):
        viewer.update()
    viewer.pause_checkbox.value = True
    viewer.server.scene.configure_default_lights(cast_shadow=False)  # Shadow maps are slow without a GPU.
    page_errors, request_urls, origin = [], [], f"http://127.0.0.1:{viewer.server.get_port()}"
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(origin)
    page.get_by_text("1.80 s:").wait_for()
    wait_until(viewer, lambda: min(count_scene_pixels(page).values()) > 30)
    assert page.locator(".uplot").get_by_text("ankle pitch").count() == 1
    assert viewer.session.env.step_count == 90, "a paused viewer must not step"

    def get_left_speed():
        return float(viewer.session.env.robot_data.base_lin_vel_yaw_frame[0, 1])

    initial_left_speed = get_left_speed()
    for name in ("Left", "Step"):
        page.get_by_role("button", name=name, exact=True).dispatch_event("click")
    wait_until(viewer, lambda: page.get_by_text("1.82 s:").count())
    assert get_left_speed() - initial_left_speed == pytest.approx(0.5, abs=0.25)

    for label in ("Camera frustum", "Footholds"):
        page.get_by_label(label).dispatch_event("click")
    wait_until(viewer, lambda: (counts := count_scene_pixels(page))["frustum"] + counts["touchdowns"] == 0)
    page.get_by_label("Pause").dispatch_event("click")
    wait_until(viewer, lambda: viewer.session.env.step_count > 91)
    assert not page_errors
    assert all(url.startswith((origin, "blob:", "data:")) for url in request_urls)


def test_load_plot_shows_larger_side_of_selected_quantity(viewer):
    load_plot, loads = viewer.view.load_plot, np.zeros((2, 12))
    loads[0, [3, 9]], loads[1, [3, 9]] = (0.4, 1.2), (0.7, 0.1)  # The left and the right knee.
    knee_index = [series["label"] for series in load_plot.plot.series].index("knee")
    for quantity, expected_percent in (("torque", 120), ("speed", 70)):
        load_plot.quantity_dropdown.value = quantity
        load_plot.add_sample(6.0, loads)
        assert load_plot.plot.data[0].tolist() == [6.0], "the sample at 0 s is outside the window"
        assert load_plot.plot.data[knee_index] == pytest.approx([expected_percent])
