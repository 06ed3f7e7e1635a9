"""The frames that each camera fault produces."""

import numpy as np
import pytest
from deployment_support import CAMERA, make_floor_image

from cref_cli.deployment.camera.frame_selector import DepthFrame
from cref_cli.evaluation.faulty_camera import FaultyCamera


class RisingCamera:
    """Each frame is 1 s later and 1 cm higher than the last."""

    frame_count = 0

    def poll_frames(self):
        self.frame_count += 1
        return [
            DepthFrame(float(self.frame_count), lambda: make_floor_image(0.7 + 0.01 * self.frame_count).clip(max=2))
        ]


def poll_after_fault(fault):
    camera = FaultyCamera(RisingCamera())
    first_image = camera.poll_frames()[0].get_image()
    camera.fault = fault
    return first_image, camera.poll_frames()


def test_frozen_camera_repeats_image_with_fresh_timestamp():
    first_image, (frame,) = poll_after_fault("frozen")
    assert frame.timestamp_s == 2 and np.array_equal(frame.get_image(), first_image)


def test_saturated_camera_reads_largest_16_bit_depth():
    assert poll_after_fault("saturated")[1][0].get_image() == pytest.approx(
        np.full((CAMERA.height, CAMERA.width), 65.535)
    )


def test_unplugged_camera_delivers_no_frames():
    assert poll_after_fault("unplugged")[1] == []


def test_far_patch_covers_five_percent_of_image():
    image = poll_after_fault("far_patch")[1][0].get_image()
    assert np.mean(image == 3) == pytest.approx(0.05, abs=0.002) and image[24, 32] == 3
