"""The robot's system mode, which SDK 1.1 and later publish once a second."""

from typing import Any

from aimdk_msgs import msg as aimdk

from cref_cli.deployment.ros.node import PollingSubscription
from cref_cli.deployment.startup_checks import SystemMode

SYSTEM_STATE_TOPIC = "/aima/sm/system_state"
_TRANSITION_STATUSES = (2, 3, 5)
"""The values of SystemStatus for moving, rolling back and moving to a fallback state."""


class SystemModeReader:
    """Subscribes only if the installed aimdk_msgs has the message type."""

    def __init__(self, node: Any) -> None:
        message_type = getattr(aimdk, "SmSystemState", None)
        self._subscription = message_type and PollingSubscription(node, message_type, SYSTEM_STATE_TOPIC)
        self._mode: SystemMode | None = None

    def read_mode(self) -> SystemMode | None:
        """Return the newest mode, or None if none has been published."""
        if self._subscription and (message := self._subscription.take_message()) is not None:
            self._mode = SystemMode(message.cur_state, message.cur_status.value in _TRANSITION_STATUSES)
        return self._mode
