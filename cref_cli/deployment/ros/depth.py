"""Depth from a ROS 2 image topic, such as the X2's own head camera."""

import time
from functools import partial
from typing import Any

from rclpy.qos import ReliabilityPolicy
from sensor_msgs import msg as sensor_msgs

from cref_cli.config.deploy import DeployConfig
from cref_cli.deployment.camera.frame_selector import DepthFrame
from cref_cli.deployment.camera.geometry import Intrinsics, Resampler
from cref_cli.deployment.metadata import CameraInfo
from cref_cli.deployment.ros.image import decode_depth_image
from cref_cli.deployment.ros.node import PollingSubscription, get_stamp_s
from cref_cli.errors import CrefError


class RosCamera:
    """A `DepthSource` whose driver runs on this host, so that a frame's header stamp gives its age."""

    def __init__(self, node: Any, camera: CameraInfo, config: DeployConfig) -> None:
        self._node, self._image_received = node, False
        self._image_subscription: PollingSubscription | None = None
        self._info_subscription = PollingSubscription(node, sensor_msgs.CameraInfo, config.depth_info_topic)
        self._camera, self._config = camera, config
        self._intrinsics: Intrinsics | None = None
        self._resampler: Resampler | None = None

    def poll_frames(self) -> list[DepthFrame]:
        """See `DepthSource`."""
        self._image_subscription = self._image_subscription or self._subscribe_to_images()
        if (info := self._info_subscription.take_message()) is not None:
            fx, _, cx, _, fy, cy = info.k[:6]
            if (intrinsics := Intrinsics(info.width, info.height, fx, fy, cx, cy)) != self._intrinsics:
                self._resampler = None
                self._resampler = Resampler(intrinsics, self._camera, self._config.upside_down)
                self._intrinsics = intrinsics
        if self._resampler is None:
            raise CrefError(f"no CameraInfo has arrived on {self._config.depth_info_topic} (deploy.depth_info_topic)")
        if (image := self._image_subscription.take_message()) is None:
            if not self._image_received:
                raise CrefError(f"no image has arrived on {self._config.depth_topic} (deploy.depth_topic)")
            return []
        self._image_received = True
        timestamp_s = time.monotonic() - (time.time() - get_stamp_s(image))
        return [DepthFrame(timestamp_s, partial(self._resampler.resample_image, *decode_depth_image(image)))]

    def _subscribe_to_images(self) -> PollingSubscription:
        """Match the publisher's reliability.

        An image spans many packets, and best effort loses it with any one of them. A reliable subscription, however,
        receives nothing from a best-effort publisher.
        """
        topic = self._config.depth_topic
        if not (publishers := self._node.get_publishers_info_by_topic(topic)):
            raise CrefError(f"nothing publishes on {topic} (deploy.depth_topic)")
        reliable = all(publisher.qos_profile.reliability == ReliabilityPolicy.RELIABLE for publisher in publishers)
        return PollingSubscription(self._node, sensor_msgs.Image, topic, reliable)
