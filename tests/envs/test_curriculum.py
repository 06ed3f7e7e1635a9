import pytest
import torch
from support import CPU, make_test_profile

from cref_cli.config.schedules import SchedulePosition
from cref_cli.envs.curriculum import EpisodeOutcome, TerrainCurriculum
from cref_cli.envs.randomization import RandomSampler
from cref_cli.terrains.sampling import generate_training_terrains


def test_curriculum_after_outcomes_updates_levels_within_range():
    config = make_test_profile(
        "terrain.level_resample_probability=0", "terrain.demotion_probability=1", "terrain.nominal_probability=0"
    ).terrain
    curriculum, sampler = TerrainCurriculum(config, 6, CPU), RandomSampler(6, 0, CPU)
    curriculum.levels[:] = torch.tensor([1, 1, 1, 1, 2, 0])
    done, success = torch.tensor([1, 1, 1, 0, 1, 1]).bool(), torch.tensor([1, 0, 0, 0, 1, 0]).bool()
    outcome = EpisodeOutcome(done, success, (~success).long(), torch.tensor([1, 0.2, 0.7, 0.1, 1, 0]))
    terrain_ids = curriculum.sample_terrain_ids(outcome, sampler)
    assert curriculum.levels.tolist() == [2, 0, 1, 1, 2, 0]
    assert torch.equal(terrain_ids, (curriculum.type_ids * 3 + curriculum.levels).int())


def test_curriculum_with_scheduled_nominal_probability_selects_nominal_treads():
    config = make_test_profile("terrain.nominal_probability=[[1, 0], [2, 1]]", "terrain.num_variants=3").terrain
    terrains = generate_training_terrains(config, 0)
    curriculum = TerrainCurriculum(config, 100, CPU)
    sampler = RandomSampler(100, 0, CPU)
    on_stairs = curriculum.type_ids == curriculum.terrain_types.index("stairs")
    for env_steps, is_nominal in ((0, False), (3_000_000, True)):
        curriculum.update_schedules(SchedulePosition(env_steps))
        flights = [terrains[index].obstacles[0] for index in curriculum.sample_terrain_ids(None, sampler)[on_stairs]]
        assert {flight.edges[1] - flight.edges[0] == pytest.approx(0.30, abs=1e-6) for flight in flights} == {
            is_nominal
        }


def test_curriculum_with_scheduled_proportions_reassigns_types_at_same_level():
    proportions = {"gap": [(1, 3.0), (2, 1.0)], "stairs": [(1, 1.0), (2, 3.0)]}
    curriculum = TerrainCurriculum(
        make_test_profile().terrain.model_copy(update={"proportions": proportions}), 8, torch.device("cpu")
    )
    curriculum.levels[:] = 2
    for env_steps, expected_counts in ((0, [6, 2]), (1_500_000, [4, 4]), (9_000_000, [2, 6])):
        curriculum.update_schedules(SchedulePosition(env_steps))
        assert curriculum.type_ids.bincount().tolist() == expected_counts
    assert (curriculum.levels == 2).all()
