"""The schema of a scene file, and its validation. Lengths are in m and angles in degrees."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import AfterValidator, Field, model_validator

from cref_cli.config.schedules import ConfigSection
from cref_cli.config.validation import validate_tree
from cref_cli.errors import InputError, check_format_version, find_closest_match

FORMAT_VERSION = 1
MAX_PIECE_COUNT = 200
MAX_WAYPOINT_COUNT = 1000
MAX_COORDINATE = 1000.0
_Section = TypeVar("_Section", bound=ConfigSection)


def _require_range(lower: float, upper: float) -> AfterValidator:
    """Return a validator of a length, whose message names the unit."""

    def check_length(value: float) -> float:
        if not lower <= value <= upper:
            raise ValueError(f"expected {lower:g} to {upper:g}; lengths are in metres, not centimetres or millimetres")
        return value

    return AfterValidator(check_length)


Length = Annotated[float, _require_range(0.01, 50)]
Width = Annotated[float, _require_range(0.2, 20)]
StepHeight = Annotated[float, _require_range(-1, 1)]
Coordinate = Annotated[float, _require_range(-MAX_COORDINATE, MAX_COORDINATE)]
Point = tuple[Coordinate, Coordinate, Coordinate]
Angle = Annotated[float, Field(ge=-1080, le=1080)]
Slope = Annotated[float, Field(ge=-60, le=60)]


class PathPiece(ConfigSection):
    """A piece that starts where the previous one ends."""

    ends_at_edge: ClassVar[bool] = False
    """Whether it starts and ends with a vertical face, so that it has no floor of its own at either end."""
    width: Width | None = None


class Flat(PathPiece):
    """Level ground."""

    length: Length


class Stairs(PathPiece):
    """One flight, which descends if `riser_height` is negative, and winds if `angle_deg` is not 0."""

    ends_at_edge = True
    riser_height: StepHeight
    tread_depth: Annotated[float, _require_range(0.1, 3)]
    riser_count: Annotated[int, Field(ge=1, le=60)]
    angle_deg: Angle = 0.0
    nosing: Annotated[float, _require_range(0, 0.1)] = 0.0
    open_risers: bool = False
    handrails: bool = False

    @model_validator(mode="after")
    def _check_winding(self) -> "Stairs":
        if self.angle_deg and (self.nosing or self.open_risers or self.handrails):
            raise ValueError("stairs with angle_deg cannot have nosing, open_risers or handrails")
        return self


class Ramp(PathPiece):
    """An inclined plane whose horizontal extent is `length`."""

    length: Length
    rise: Annotated[float, _require_range(-10, 10)] | None = None
    slope_deg: Slope | None = None
    cross_slope_deg: Slope = 0.0

    @model_validator(mode="after")
    def _check_slope(self) -> "Ramp":
        if (self.rise is None) == (self.slope_deg is None):
            raise ValueError("a ramp needs exactly one of rise and slope_deg")
        return self


class Turn(PathPiece):
    """A level landing on which the path turns left by `angle_deg`."""

    angle_deg: Angle
    radius: Length | None = None


class Gap(PathPiece):
    """A gap whose far side is higher by `rise`."""

    ends_at_edge = True
    length: Annotated[float, _require_range(0.01, 5)]
    rise: StepHeight = 0.0


class Platform(PathPiece):
    """A step up, `length` of level ground, and a step down."""

    ends_at_edge = True
    height: StepHeight
    length: Length


class Wall(ConfigSection):
    """A vertical wall between two points of the scene. It reaches `height` above the higher one."""

    start: Point
    end: Point
    height: Annotated[float, _require_range(0.01, 20)] = 2.0
    thickness: Annotated[float, _require_range(0.01, 2)] = 0.1


class Box(ConfigSection):
    """A box whose bottom face is centered on `position`."""

    position: Point
    size: tuple[Length, Length, Length]
    yaw_deg: Angle = 0.0


Piece = PathPiece | Wall | Box
PIECE_TYPES: dict[str, type[Piece]] = {
    "flat": Flat,
    "stairs": Stairs,
    "ramp": Ramp,
    "turn": Turn,
    "gap": Gap,
    "platform": Platform,
    "wall": Wall,
    "box": Box,
}


class SceneSettings(ConfigSection):
    """The keys at the top of the file. docs/scenes.md describes them."""

    name: Annotated[str, Field(min_length=1, max_length=80)] | None = None
    waypoints: Annotated[list[tuple[float, float, float]], Field(min_length=2)] | None = None
    width: Width = 3.0
    mesh: Annotated[str, Field(min_length=1)] | None = None
    up: Literal["y", "z"] = "z"
    scale: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    max_hole_size: Annotated[float, _require_range(0, 2)] = 0.2
    pieces_origin: Point = (0.0, 0.0, 0.0)
    pieces_yaw_deg: Angle = 0.0


def parse_scene_tree(tree: dict[str, Any]) -> tuple[SceneSettings, list[Piece]]:
    """Validate the TOML tree of a scene file, or raise an `InputError` that names the key and its value."""
    tree = dict(tree)
    check_format_version("the file", "scene", tree.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    tables = tree.pop("pieces", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InputError("pieces must be a list of tables; start each piece with [[pieces]], in double brackets")
    if len(tables) > MAX_PIECE_COUNT:
        raise InputError(f"there are {len(tables)} pieces; the limit is {MAX_PIECE_COUNT}")
    pieces = [_parse_piece(table, f"pieces[{index}]") for index, table in enumerate(tables)]
    _check_waypoint_shape(tree.get("waypoints"))
    settings = _validate_table(SceneSettings, tree, "", ("pieces", "format_version"))
    has_path_pieces = any(isinstance(piece, PathPiece) for piece in pieces)
    if not settings.mesh and not pieces:
        raise InputError('there is no geometry; add mesh = "FILE", or [[pieces]], or both')
    if not settings.waypoints and (settings.mesh or not has_path_pieces):
        raise InputError("waypoints is missing; give the path as [[x, y, z], [x, y, z], ...], in metres with z up")
    for keys, is_used, requirement in (
        ({"up", "scale", "max_hole_size"}, settings.mesh, "a mesh; pieces and waypoints are in metres with z up"),
        ({"pieces_origin", "pieces_yaw_deg"}, has_path_pieces, "pieces other than wall and box"),
    ):
        if not is_used and (unused_keys := keys & set(settings.model_dump(exclude_defaults=True))):
            raise InputError(f"{min(unused_keys)} applies only to {requirement}")
    return settings, pieces


def _check_waypoint_shape(waypoints: Any) -> None:
    if not isinstance(waypoints, list):
        return
    if len(waypoints) > MAX_WAYPOINT_COUNT:
        raise InputError(f"there are {len(waypoints)} waypoints; the limit is {MAX_WAYPOINT_COUNT}")
    for index, point in enumerate(waypoints):
        if not isinstance(point, list) or len(point) != 3 or any(isinstance(value, bool) for value in point):
            raise InputError(f"waypoints[{index}] = {point!r}; expected [x, y, z], three numbers with decimal points")


def _parse_piece(table: dict[str, Any], label: str) -> Piece:
    table = dict(table)
    type_name = table.pop("type", None)
    if not isinstance(type_name, str) or type_name not in PIECE_TYPES:
        problem = f"{label} has no type" if type_name is None else f"{label}.type = {type_name!r}"
        raise InputError(f"{problem}; expected type to be one of {', '.join(PIECE_TYPES)}")
    schema = PIECE_TYPES[type_name]
    if misplaced_keys := (set(table) & set(SceneSettings.model_fields)) - set(schema.model_fields):
        raise InputError(f"{label} has {min(misplaced_keys)}, a key of the scene; move it above the first [[pieces]]")
    return _validate_table(schema, table, f"{label}.", ("type",))


def _validate_table(
    schema: type[_Section], table: dict[str, Any], key_prefix: str, extra_keys: tuple[str, ...]
) -> _Section:
    valid_keys = [*extra_keys, *schema.model_fields]
    for key in table:
        if key not in valid_keys:
            nearest_key = find_closest_match(key, valid_keys)
            raise InputError(
                f"unknown key {key_prefix + key!r}; the nearest is {nearest_key!r}, of {', '.join(valid_keys)}"
            )
    for key, field in schema.model_fields.items():
        if field.is_required() and key not in table:
            raise InputError(f"{key_prefix}{key} is missing")
    return validate_tree(schema, table, key_prefix or "scene.")
