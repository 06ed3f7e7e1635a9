"""Checks that a policy is for the real robot: an X2 Ultra of the revision that the operator has stated."""

from pathlib import Path

from cref_cli.deployment.robot import has_x2_joints
from cref_cli.deployment.startup_checks import CheckResult
from cref_cli.errors import InputError
from cref_cli.files import write_atomically
from cref_cli.robots.file_format import X2_REVISIONS
from cref_cli.robots.model import RobotModel

REVISION_PATH = Path("x2-revision.txt")
"""It is in the working directory, like the calibration, because the container's home directory is not kept."""
REVISION_PROFILES = {"original": "x2", "n": "x2-n"}
_ADVICE = "read the nameplate on the neck, and give " + " or ".join(
    f'--revision {revision} for "{nameplate}"' for revision, nameplate in X2_REVISIONS.items()
)


def require_x2(robot: RobotModel, feature: str) -> None:
    """Raise `InputError` unless `robot` has the X2's joints. `feature` is the subject of the message."""
    if not has_x2_joints(robot):
        raise InputError(f"{feature} supports only the X2 Ultra, and the policy is for another robot, {robot.name!r}")


def check_revision(robot: RobotModel, stated_revision: str | None) -> CheckResult:
    """Compare the policy's robot with the real one. The check fails if no revision has ever been stated.

    Args:
        robot: The model that the policy was trained with.
        stated_revision: A key of `X2_REVISIONS`, which is saved in `REVISION_PATH` unless that exists.

    Raises:
        InputError: The policy is for another robot or revision, or the file is invalid or contradicted.
    """
    require_x2(robot, "the hardware link")
    if not robot.x2_revision:
        raise InputError(
            f"the policy's robot file, {robot.name!r}, has no x2_revision, so it may not drive a real robot; add the "
            "key, and continue training with that file"
        )
    if mapped_joints := sorted({*robot.vendor.reversed_joints, *robot.vendor.joint_names}):
        raise InputError(
            f"the policy's robot file renames or reverses {', '.join(mapped_joints)}, and the hardware link does not "
            "map them back; train with the vendor's names and signs"
        )
    if stated_revision and not REVISION_PATH.exists():
        write_atomically(REVISION_PATH, f"{stated_revision}\n".encode())
    if not REVISION_PATH.exists():
        return CheckResult("revision", False, f"not stated; {_ADVICE}, once")
    revision = REVISION_PATH.read_text(encoding="utf-8", errors="replace").strip()
    if revision not in X2_REVISIONS:
        raise InputError(f"{REVISION_PATH} holds {revision!r:.50}; delete it, {_ADVICE}")
    if stated_revision and stated_revision != revision:
        raise InputError(
            f"--revision {stated_revision} contradicts {REVISION_PATH}, which holds {revision}; if the nameplate "
            "shows that the file is wrong, delete it"
        )
    if revision != robot.x2_revision:
        raise InputError(
            f'the policy is for the "{X2_REVISIONS[robot.x2_revision]}", but {REVISION_PATH} says that this robot is '
            f'an "{X2_REVISIONS[revision]}", whose motors and mass differ; use a policy of the profile '
            f"{REVISION_PROFILES[revision]}"
        )
    return CheckResult("revision", True, f'"{X2_REVISIONS[revision]}", as stated in {REVISION_PATH}')
