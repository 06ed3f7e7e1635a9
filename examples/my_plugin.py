"""One reward term, one terrain and one depth encoder. my_profile.toml loads this file and uses all three."""

from torch import Tensor, nn

from cref_cli import (
    DepthEncoder,
    EnvState,
    RewardParameter,
    TerrainBuilder,
    TerrainSampleContext,
    register_encoder,
    register_reward,
    register_terrain,
)


@register_reward(
    "base_speed_excess", max_speed=RewardParameter(0.8, "The speed above which the cost starts (m/s).", gt=0)
)
def compute_base_speed_excess(state: EnvState, *, max_speed: Tensor) -> Tensor:
    """Horizontal base speed above max_speed."""
    return (state.robot_data.base_lin_vel_yaw_frame.norm(dim=1) - max_speed).relu()


@register_terrain("kerb")
def add_kerb(builder: TerrainBuilder, context: TerrainSampleContext) -> None:
    """One step up, from 2 cm at the lowest level to 15 cm at the top."""
    builder.add_stairs([context.sample_size((0.02, 0.15))], tread_depth=0.0)


@register_encoder("conv")
class ConvEncoder(DepthEncoder):
    """Two convolutions that make one token of each 16 by 16 pixels."""

    def __init__(self, image_shape: tuple[int, int], token_dim: int) -> None:
        super().__init__(image_shape, token_dim)
        self.layers = nn.Sequential(nn.Conv2d(1, 8, 4, stride=4), nn.ELU(), nn.Conv2d(8, token_dim, 4, stride=4))

    def forward(self, image: Tensor) -> Tensor:
        """Map images, shape (N, height, width), to tokens, shape (N, token_count, token_dim)."""
        return self.layers(image[:, None]).flatten(2).transpose(1, 2)
