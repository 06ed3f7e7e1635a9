import shutil

import pytest

from cref_cli.evaluation.protocol import apply_protocol
from cref_cli.export.loading import load_policy
from cref_cli.runs import get_pretrained_path
from cref_cli.viewer.appearance import RobotAppearance
from cref_cli.viewer.session import PlaybackSession, build_demo_terrain

CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a GPU.
]


@pytest.fixture(scope="session")
def shipped_policy():
    return load_policy(get_pretrained_path(".safetensors"))


@pytest.fixture(scope="session")
def appearance(shipped_policy):
    return RobotAppearance(shipped_policy.robot)


@pytest.fixture(scope="session")
def create_session(shipped_policy):
    profile, _ = apply_protocol(shipped_policy.profile)

    def create_playback_session(terrain_type, level):
        terrain = build_demo_terrain(terrain_type, level, 0)
        return PlaybackSession(shipped_policy.actor, profile, shipped_policy.robot, terrain, 0.7, 0)

    return create_playback_session


@pytest.fixture
def page():
    """A page in headless Chromium, which can resolve only 127.0.0.1."""
    if not (executable_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS)
        yield browser.new_page(viewport={"width": 800, "height": 500})
        browser.close()
