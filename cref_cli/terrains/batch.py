"""Many terrains as tensors, so that each environment can be on any one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cref_cli.terrains.paths import PathPosition, project_onto_path, stack_segments
from cref_cli.terrains.shapes import compute_quaternions
from cref_cli.terrains.terrain import Terrain

# Fills the unused rows of `TerrainBatch.boxes`: a 1 cm cube, 100 m below the ground.
_PADDING_BOX = ((0.0, 0.0, -100.01), (0.01, 0.01, -100.0))
_ROBOT_HALF_HEIGHT = 0.65


class OrientedBoxes(NamedTuple):
    """The rotated boxes of all terrains. Each is centered in its bounding box. Row 0 is the identity, with size 0."""

    half_sizes: Tensor
    """(count, 3) in m."""
    rotations: Tensor
    """(count, 3, 3)."""
    quaternions: Tensor
    """(count, 4) as w, x, y, z."""


class NearestBoxes(NamedTuple):
    """The boxes that each robot can collide with, in their terrain's order."""

    bounds: Tensor
    """(num_envs, box_count, 2, 3) rows of `TerrainBatch.boxes`."""
    oriented_ids: Tensor
    """(num_envs, box_count) entries of `TerrainBatch.oriented_ids`."""
    excluded_distance: Tensor
    """(num_envs,) the distance to the nearest bounding box that was not selected (m)."""


class TerrainBatch:
    """The fields of `Terrain`, stacked along a first axis of size num_terrains.

    Attributes:
        terrains: The original objects.
        boxes: Axis-aligned bounding boxes, shape (num_terrains, max_box_count + 1, 2, 3). Each row ends with at least
            one padding box.
        oriented_ids: Each box's row of `oriented_boxes`, int32. It is 0 for a box that equals its bounding box.
        start_pose: `Terrain.start_pose`, shape (num_terrains, 4).
        box_counts: The number of boxes before the padding, int32.
        tread_centers: Shape (num_terrains, max_tread_count + 1, 2), padded with zeros.
        tread_counts: The number of treads before the padding.
    """

    def __init__(self, terrains: Sequence[Terrain], device: torch.device) -> None:
        self.terrains = terrains
        box_counts = [len(terrain.boxes) for terrain in terrains]
        tread_counts = [len(terrain.tread_centers) for terrain in terrains]
        boxes = np.tile(np.array(_PADDING_BOX, np.float32), (len(terrains), max(box_counts) + 1, 1, 1))
        tread_centers = np.zeros((len(terrains), max(tread_counts) + 1, 2), np.float32)
        oriented_ids, half_sizes, rotations = np.zeros(boxes.shape[:2], np.int32), [np.zeros(3)], [np.eye(3)]
        for index, terrain in enumerate(terrains):
            boxes[index, : box_counts[index]] = terrain.box_bounds
            for box_index, rotation in terrain.rotations.items():
                oriented_ids[index, box_index] = len(rotations)
                half_sizes.append((terrain.boxes[box_index, 1] - terrain.boxes[box_index, 0]) / 2)
                rotations.append(rotation)
            tread_centers[index, : tread_counts[index]] = np.reshape(terrain.tread_centers, (-1, 2))
        self.boxes = torch.as_tensor(boxes, device=device)
        self.oriented_ids = torch.as_tensor(oriented_ids, device=device)
        tables = np.array(half_sizes), np.array(rotations), compute_quaternions(np.array(rotations))
        self.oriented_boxes = OrientedBoxes(*map(self.boxes.new_tensor, tables))
        self.has_rotated_boxes = len(rotations) > 1
        self.start_pose = self.boxes.new_tensor([terrain.start_pose for terrain in terrains])
        self._path_segments = self.boxes.new_tensor(stack_segments([terrain.path_segments for terrain in terrains]))
        self.box_counts = torch.tensor(box_counts, dtype=torch.int32, device=device)
        self.tread_centers = torch.as_tensor(tread_centers, device=device)
        self.tread_counts = torch.tensor(tread_counts, device=device)
        scalars = [
            (terrain.goal_x, terrain.heading, terrain.half_width, terrain.ground_height, terrain.hazard_x)
            for terrain in terrains
        ]
        self.goal_x, self.heading, self.half_width, self.ground_height, self.hazard_x = torch.tensor(
            scalars, dtype=torch.float32, device=device
        ).unbind(1)
        self.is_open = torch.tensor([terrain.is_open for terrain in terrains], device=device)

    @property
    def kernel_arguments(self) -> list[Tensor]:
        """The last arguments of a sensor's kernel: boxes, box counts, oriented ids, half sizes and rotations."""
        return [self.boxes, self.box_counts, self.oriented_ids, *self.oriented_boxes[:2]]

    def project_onto_path(self, terrain_ids: Tensor, position_w: Tensor, previous_progress: Tensor) -> PathPosition:
        """Apply `paths.project_onto_path` to each environment's path. `terrain_ids` has shape (num_envs,)."""
        return project_onto_path(self._path_segments.index_select(0, terrain_ids), position_w, previous_progress)

    def find_nearest_boxes(self, terrain_ids: Tensor, base_pos_w: Tensor, box_count: int) -> NearestBoxes:
        """Select the boxes nearest to a vertical segment through each robot's base that spans its height.

        Args:
            terrain_ids: Shape (num_envs,).
            base_pos_w: Shape (num_envs, 3), in m.
            box_count: How many boxes to select.
        """
        boxes = self.boxes[terrain_ids]
        if boxes.shape[1] <= box_count:
            boxes = torch.cat([boxes, boxes[:, -1:].expand(-1, box_count + 1 - boxes.shape[1], -1, -1)], 1)
        separation = torch.maximum(boxes[:, :, 0] - base_pos_w[:, None], base_pos_w[:, None] - boxes[:, :, 1])
        separation[..., 2] -= _ROBOT_HALF_HEIGHT
        distances, indices = separation.clamp_(min=0).norm(dim=-1).topk(box_count + 1, largest=False)
        indices = indices[:, :box_count].sort().values
        return NearestBoxes(
            boxes.gather(1, indices[..., None, None].expand(-1, -1, 2, 3)),
            self.oriented_ids[terrain_ids[:, None], indices.clamp(max=self.boxes.shape[1] - 1)],
            distances[:, box_count],
        )

    def compute_half_sizes(self, boxes: NearestBoxes) -> Tensor:
        """Return the half extents of `boxes` along their own axes, shape (num_envs, box_count, 3), in m."""
        half_sizes = (boxes.bounds[:, :, 1] - boxes.bounds[:, :, 0]) / 2
        if not self.has_rotated_boxes:
            return half_sizes
        return half_sizes.where(boxes.oriented_ids[..., None] == 0, self.oriented_boxes.half_sizes[boxes.oriented_ids])
