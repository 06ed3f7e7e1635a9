from support import make_test_profile

from cref_cli.checkpoints.progress import TrainingProgress


def test_anneal_position_spans_anneal_steps():
    profile = make_test_profile("train.anneal_steps=[100, 300]")
    positions = [TrainingProgress(schedule_steps=steps).get_schedule_position(profile) for steps in (0, 100, 150, 999)]
    assert [position.anneal for position in positions] == [0, 0, 0.25, 1]


def test_progress_metrics_use_stored_names():
    metrics = TrainingProgress(iteration=2, elapsed_time_s=1.5, max_env_steps=9).get_metrics()
    assert metrics == {"iteration": 2, "env_steps": 0, "schedule_steps": 0, "seconds": 1.5, "ramp": 0}
