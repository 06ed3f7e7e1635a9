"""Checks of the camera and the gamepad.

They read sysfs, and open no device. librealsense is not used, because its context can discover cameras on the network.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path

from cref_cli.doctor.diagnosis import Diagnosis

_BLUETOOTH_BUS_TYPE = "0005"
_MIN_USB_SPEED_MBPS = 5000
_BTN_GAMEPAD = 0x130
"""The key code that identifies a gamepad, from linux/input-event-codes.h."""


def check_camera(root_directory: Path = Path("/")) -> Diagnosis:
    """Check that exactly one RealSense is on USB 3, and that this user may open it. Paths start at `root_directory`."""
    devices = [
        directory
        for directory in sorted(root_directory.glob("sys/bus/usb/devices/*"))
        if "realsense" in _read_attribute(directory / "product").lower()
    ]
    if not devices:
        fix = "connect the D435i to a USB 3 port; for the stock head camera, use --profile x2-stock-camera"
        return Diagnosis("no RealSense is on USB", fix)
    if len(devices) > 1:
        return Diagnosis(f"{len(devices)} RealSense cameras are on USB", "disconnect all but one")
    product, speed, bus, address = (
        _read_attribute(devices[0] / key) for key in ("product", "speed", "busnum", "devnum")
    )
    if float(speed or 0) < _MIN_USB_SPEED_MBPS:
        return Diagnosis(f"{product} is connected at {speed} Mbit/s", "use a USB 3 port and cable, without a hub")
    if not os.access(device_path := root_directory / f"dev/bus/usb/{bus:0>3}/{address:0>3}", os.R_OK | os.W_OK):
        return Diagnosis(
            f"{product} is connected, but this user cannot open {device_path}",
            "copy librealsense's config/99-realsense-libusb.rules to /etc/udev/rules.d/ on the host, and reconnect "
            "the camera; give a container /dev and the video group",
        )
    return Diagnosis(f"{product} at {speed} Mbit/s")


def check_gamepad(root_directory: Path = Path("/")) -> Diagnosis:
    """Check that a gamepad is wired, and that this user may read it. Paths start at `root_directory`."""
    devices = [
        directory
        for directory in sorted(root_directory.glob("sys/class/input/event*"))
        if _parse_bitmap(_read_attribute(directory / "device/capabilities/key")) >> _BTN_GAMEPAD & 1
    ]
    if not devices:
        fix = "connect one by cable; an Xbox-type gamepad needs the xpad module on the host (sudo modprobe xpad)"
        return Diagnosis("no gamepad is under /dev/input", fix)
    names = [_read_attribute(directory / "device/name") for directory in devices]
    for name, directory in zip(names, devices, strict=True):  # cref run could select any of them.
        if _read_attribute(directory / "device/id/bustype") == _BLUETOOTH_BUS_TYPE:
            return Diagnosis(f"{name} is connected by Bluetooth, which cref run refuses", "connect it by cable")
        if not os.access(device_path := root_directory / "dev/input" / directory.name, os.R_OK):
            fix = "run sudo usermod --append --groups input $USER, and log in again; give a container /dev"
            return Diagnosis(f"{name} is connected, but this user cannot read {device_path}", fix)
    return Diagnosis(", ".join(names))


def _read_attribute(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _parse_bitmap(text: str) -> int:
    """Parse a kernel bitmap: hexadecimal words of the size of a C long, most significant first."""
    return sum(int(word, 16) << 8 * struct.calcsize("l") * index for index, word in enumerate(reversed(text.split())))
