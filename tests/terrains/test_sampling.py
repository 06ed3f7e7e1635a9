import math

import numpy as np
import pytest

from cref_cli.config.loading import load_profile
from cref_cli.config.registry import TERRAIN_GENERATORS, register_terrain
from cref_cli.errors import InputError
from cref_cli.terrains.sampling import follows_level, generate_training_terrains, get_terrain_types

CONFIG = load_profile().terrain
CUSTOM_CONFIG = CONFIG.model_copy(update={"proportions": {"custom": 1.0}, "num_levels": 2, "num_variants": 1})


@pytest.fixture
def register_custom_terrain():
    yield register_terrain("custom", follows_level=False)
    TERRAIN_GENERATORS.pop("custom", None)


def test_training_terrains_are_distinct_and_include_angled_paths():
    terrains = generate_training_terrains(CONFIG.model_copy(update={"num_variants": 8}), 0)
    terrains = [terrain for terrain in terrains if not terrain.is_open]
    assert len({terrain.boxes.tobytes() for terrain in terrains}) == len(terrains)
    assert max(abs(terrain.heading) for terrain in terrains) > math.radians(20)


def test_follows_level_is_false_only_for_level_independent_built_ins():
    level_independent_types = {name for name in get_terrain_types(CONFIG) if not follows_level(name)}
    assert level_independent_types == {"flat", "low_obstacles", "hazard"}


def test_registered_generator_is_called_at_each_difficulty(register_custom_terrain):
    register_custom_terrain(lambda builder, context: builder.add_gap(0.1 + 0.2 * context.difficulty))
    terrains = generate_training_terrains(CUSTOM_CONFIG, 0)
    assert [np.ptp(terrain.obstacles[0].edges) for terrain in terrains] == pytest.approx([0.1, 0.3, 0.1, 0.3])
    assert not follows_level("custom")


@pytest.mark.parametrize(
    ("generator", "expected_message"),
    [
        (lambda builder, _: setattr(builder, "x", 0.0), "'custom' moved builder.x from"),
        (lambda builder, _: builder.add_box(math.nan, 0.0, (1, 1, 1)), "'custom' added a box .* not finite"),
    ],
)
def test_invalid_generator_raises_input_error(register_custom_terrain, generator, expected_message):
    register_custom_terrain(generator)
    with pytest.raises(InputError, match=expected_message):
        generate_training_terrains(CUSTOM_CONFIG, 0)


def test_unregistered_type_raises_unless_its_proportion_is_zero():
    with pytest.raises(InputError, match=r"'custom' is not registered.*--profile"):
        get_terrain_types(CUSTOM_CONFIG)
    assert get_terrain_types(CONFIG.model_copy(update={"proportions": {"custom": 0, "gap": 1}})) == ["gap"]
