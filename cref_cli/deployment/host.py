"""Scheduling priority and network addresses of the controller's host."""

import os
import re
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

LIBRARY_PRIORITY, CONTROL_PRIORITY, WATCHDOG_PRIORITY = 39, 40, 45


def request_real_time_priority(priority: int) -> bool:
    """Set SCHED_FIFO `priority` for this thread, which new threads and processes inherit. False if not permitted."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except (AttributeError, OSError):
        return False
    return True


def release_real_time_priority() -> None:
    """Return this thread to the default scheduling policy."""
    if hasattr(os, "sched_setscheduler"):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def get_local_addresses() -> list[str]:
    """Return this host's IPv4 addresses, from the kernel's routing table."""
    routing_table = Path("/proc/net/fib_trie")
    return re.findall(r"([\d.]+)\n\s+/32 host LOCAL", routing_table.read_text()) if routing_table.exists() else []


def check_host_address(addresses: list[str], host_address: str) -> str:
    """Return why a host with `addresses` must not control the robot, or "".

    A host on the /24 network of `host_address` must be that host.
    """
    network = IPv4Network(f"{host_address}/24", strict=False)
    robot_network_addresses = [address for address in addresses if IPv4Address(address) in network]
    if robot_network_addresses and host_address not in robot_network_addresses:
        return (
            f"this is {robot_network_addresses[0]}, not the robot's development computer "
            f"(deploy.host_address is {host_address}); "
            "a watchdog on another host cannot damp the robot if the network connection fails"
        )
    return ""
