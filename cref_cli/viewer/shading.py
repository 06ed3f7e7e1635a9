"""The Warp kernel that colors a video frame, from the terrain's depth image and a ray cast against the robot's mesh."""

import warp as wp

from cref_cli.viewer.appearance import EDGE_COLOR, EDGE_WIDTH

MAX_RANGE = 14.0
"""The distance at which the terrain has faded into the sky (m)."""
_SKY_RGB, _TERRAIN_RGB, _EDGE_RGB = wp.vec3(236.0, 241.0, 247.0), wp.vec3(168.0, 179.0, 196.0), wp.vec3(*EDGE_COLOR)
_LIGHT_DIRECTION_W = wp.vec3(-0.25, -0.42, 0.872)
_SURFACE_TOLERANCE = 0.002
_SHADOW_BRIGHTNESS = 0.78


@wp.func
def _compute_brightness(normal_w: wp.vec3) -> float:
    return 0.72 + 0.46 * wp.max(wp.dot(normal_w, _LIGHT_DIRECTION_W), -0.3)


@wp.func
def _shade_terrain(
    point_w: wp.vec3,
    mesh_normal_w: wp.vec3,
    pixel_size: float,
    boxes: wp.array2d[wp.vec3],
    rotations: wp.array[wp.mat33],
) -> wp.vec3:
    """Color a point on one of `boxes`, or else on a mesh. Edges are blended over `pixel_size` (m)."""
    normal_w = wp.vec3(mesh_normal_w)
    edge_distance = float(MAX_RANGE)
    for box in range(boxes.shape[0]):
        center = 0.5 * (boxes[box, 0] + boxes[box, 1])
        point = center + (point_w - center) * rotations[box]
        if point[0] < boxes[box, 0][0] - _SURFACE_TOLERANCE or point[0] > boxes[box, 1][0] + _SURFACE_TOLERANCE:
            continue
        to_lower, to_upper = point - boxes[box, 0], boxes[box, 1] - point
        face_distances = wp.min(to_lower, to_upper)
        if wp.min(face_distances) > -_SURFACE_TOLERANCE:
            side_distance = wp.min(face_distances[0], face_distances[1])
            edge_distance = wp.min(edge_distance, wp.max(side_distance, to_upper[2]))
            axis = wp.int32(wp.argmin(face_distances))
            normal_w = wp.transpose(rotations[box])[axis] * wp.where(to_lower[axis] < to_upper[axis], -1.0, 1.0)
    # The offset keeps the borders of the 0.5 m squares off the faces of boxes, where rounding would make them flicker.
    square_index = wp.floor(2.0 * point_w[0] + 0.026) + wp.floor(2.0 * point_w[1] + 0.026)
    checkerboard = wp.abs(square_index) % 2.0 * wp.abs(normal_w[2])
    color = _TERRAIN_RGB * (1.0 - 0.04 * checkerboard) * _compute_brightness(normal_w)
    half_width = wp.max(0.5 * EDGE_WIDTH, 1.2 * pixel_size)  # A line thinner than a pixel would appear dashed.
    return wp.lerp(color, _EDGE_RGB, wp.clamp(0.5 + (half_width - edge_distance) / pixel_size, 0.0, 1.0))


@wp.func
def _intersects_bounds(origin: wp.vec3, direction: wp.vec3, bounds: wp.vec4) -> bool:
    """Test a line with a unit `direction` against the sphere `bounds`, which is far cheaper than a mesh query."""
    offset = wp.vec3(bounds[0], bounds[1], bounds[2]) - origin
    return wp.length_sq(wp.cross(offset, direction)) < bounds[3] * bounds[3]


@wp.kernel
def shade_pixels(
    terrain_depth_m: wp.array2d[float],
    terrain_normals_w: wp.array2d[wp.vec3],
    image: wp.array2d[wp.vec3],
    camera_pos_w: wp.vec3,
    camera_rot_w: wp.mat33,
    focal_length: float,
    boxes: wp.array2d[wp.vec3],
    rotations: wp.array[wp.mat33],
    mesh_id: wp.uint64,
    face_colors: wp.array[wp.vec3],
    mesh_bounds: wp.vec4,
) -> None:
    """Write RGB values from 0 to 255, which may overflow, to `image`. `mesh_bounds` is a center and a radius (m)."""
    row, column = wp.tid()
    left = (0.5 * float(image.shape[1] - 1) - float(column)) / focal_length
    up = (0.5 * float(image.shape[0] - 1) - float(row)) / focal_length
    ray_w, depth_m = camera_rot_w * wp.vec3(1.0, left, up), terrain_depth_m[row, column]
    direction_w = wp.normalize(ray_w)
    if _intersects_bounds(camera_pos_w, direction_w, mesh_bounds):
        hit = wp.mesh_query_ray(mesh_id, camera_pos_w, direction_w, depth_m * wp.length(ray_w))
        if hit.result:
            normal_w = hit.normal * -wp.sign(wp.dot(hit.normal, direction_w))
            # Dimming towards the silhouette separates overlapping limbs of one color.
            brightness = _compute_brightness(normal_w) * (0.75 - 0.3 * wp.dot(normal_w, direction_w))
            image[row, column] = face_colors[hit.face] * brightness
            return
    point_w = camera_pos_w + ray_w * depth_m
    color = _shade_terrain(point_w, terrain_normals_w[row, column], depth_m / focal_length, boxes, rotations)
    if _intersects_bounds(point_w, _LIGHT_DIRECTION_W, mesh_bounds):  # noqa: SIM102 (Warp's `and` evaluates both.)
        if wp.mesh_query_ray_anyhit(mesh_id, point_w, _LIGHT_DIRECTION_W, MAX_RANGE):
            color *= _SHADOW_BRIGHTNESS
    image[row, column] = wp.lerp(color, _SKY_RGB, (depth_m / MAX_RANGE) * (depth_m / MAX_RANGE))
