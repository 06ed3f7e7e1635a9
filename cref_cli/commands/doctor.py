"""`cref doctor`."""

from typing import Annotated, Literal

import typer

from cref_cli.commands.options import JsonOption, ProfileOption, SetOption, print_json, reject_unused_overrides
from cref_cli.text import escape_control_characters


def doctor_command(
    target: Annotated[
        Literal["train", "robot"] | None,
        typer.Option(help="Check only what this use needs, and fail if any of it is missing."),
    ] = None,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """Check the install, GPU, ROS 2, camera, gamepad and real-time priority. No robot is contacted."""
    from cref_cli.config.deploy import load_deploy_config
    from cref_cli.doctor.checks import run_checks

    config, reports = load_deploy_config(None, profile, overrides), []
    reject_unused_overrides(overrides, "deploy.depth_source", "deploy.depth_topic", "deploy.require_real_time")
    for report in run_checks(target, config):
        reports.append(report)
        if not json:
            status = "FAIL" if report.status == "fail" else report.status
            print(f"{status:<5}{report.name:<13}{escape_control_characters(report.detail)}", flush=True)
            if report.fix:
                print(f"{'':18}fix: {report.fix}", flush=True)
    is_ok = all(report.status != "fail" for report in reports)
    if json:
        print_json({"ok": is_ok, "checks": [report._asdict() for report in reports]})
    raise typer.Exit(int(not is_ok))
