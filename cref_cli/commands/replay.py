"""`cref replay`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cref_cli.commands.options import (
    JsonOption,
    ProfileOption,
    SetOption,
    log_message,
    print_json,
    reject_unused_overrides,
)
from cref_cli.runs import find_policy
from cref_cli.text import escape_control_characters

if TYPE_CHECKING:
    from cref_cli.deployment.recording.replay import ReplayResult


def replay_command(
    log: Annotated[Path, typer.Argument(help="A deployment log from cref run.")],
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with this policy. Default: the one in the log.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of stops, tracking, loads and timing.")
    ] = None,
    profile: ProfileOption = None,
    overrides: SetOption = None,
    json: JsonOption = False,
) -> None:
    """List the events in a deployment log, and check that its inputs give the same joint targets again."""
    from cref_cli.deployment.controller import Controller
    from cref_cli.deployment.engine import JOINT_TARGET_TOLERANCE_RAD
    from cref_cli.deployment.export_profile import require_matching_camera
    from cref_cli.deployment.policy import OnnxPolicy
    from cref_cli.deployment.recording.replay import McapLogReader, replay_log
    from cref_cli.export.onnx_file import load_onnx_bytes

    if report:
        from cref_cli.deployment.recording.report import check_report_path, write_log_report

        check_report_path(report)
    log_reader, policy_path = McapLogReader(log), policy and find_policy(policy, pretrained_suffix=".onnx")
    log_message(f"Policy: {policy_path or log_reader.metadata.get('policy')}")
    controller = (
        Controller(OnnxPolicy(load_onnx_bytes(policy_path), str(policy_path)))
        if policy_path
        else log_reader.load_controller()
    )
    reject_unused_overrides(overrides)
    if profile:
        require_matching_camera(controller.metadata, profile)
        log_message(
            f"The policy fits the camera of the profile {profile}. A replay uses the logged inputs, and no setting."
        )
    result = replay_log(log_reader, controller)
    is_match = result.policy_step_count > 0 and result.max_abs_error <= JOINT_TARGET_TOLERANCE_RAD
    is_complete = log_reader.is_complete
    summary_lines = list(_summarize_replay(result, is_complete))
    if report:
        logged_metadata = (log_reader.load_controller() if policy_path else controller).metadata
        policy_note = [f"The replay used {policy_path}."] if policy_path else []
        write_log_report(report, log_reader, logged_metadata, " ".join(summary_lines + policy_note))
        log_message(f"Report: {report}")
    if json:
        print_json({"ok": is_match, "complete": is_complete, "report": report and str(report)} | result.to_dict())
    else:
        for event in result.events:
            print(
                escape_control_characters(f"{event['seconds']:8.2f} s  {event['mode']:<10} {event['reason']}".rstrip())
            )
        print("\n".join(summary_lines))
    raise typer.Exit(int(not is_match))


def _summarize_replay(result: "ReplayResult", is_complete: bool) -> Iterator[str]:
    if not is_complete:
        yield "The log is truncated or corrupt after its last step."
    if result.lost_step_count:
        yield f"{result.lost_step_count:,} steps were not logged; nothing after the first of them was replayed."
    if result.policy_step_count:
        yield (
            f"Replayed {result.policy_step_count:,} policy steps; "
            f"targets differ by at most {result.max_abs_error:.2g} rad."
        )
    else:
        yield "Nothing was compared: the log has no policy steps that can be replayed."
