"""The profile's keys for the networks and for PPO."""

from typing import Annotated, Literal

from pydantic import Field

from cref_cli.config.schedules import (
    ConfigSection,
    NonNegative,
    NonNegativeInteger,
    NonNegativeSchedule,
    Positive,
    PositiveInteger,
    PositiveRange,
    PositiveSchedule,
    Schedule,
    Scheduled,
    UnitInterval,
    UnitIntervalSchedule,
)

LayerWidth = Annotated[int, Field(ge=2, le=2048, multiple_of=2)]


class PolicyConfig(ConfigSection):
    """The networks. Layer widths are even, because mirror symmetry pairs the channels."""

    encoder: Annotated[str, Field(min_length=1)]
    """The depth encoder: "patch", or a name that a plugin gave to register_encoder."""
    token_dim: LayerWidth
    """The paper's d."""
    patch_size: tuple[PositiveInteger, PositiveInteger]
    """Rows and columns of the patch encoder's first convolution, whose stride is its size."""
    edge_filter_width: NonNegativeInteger
    """Most columns in each strip of the fixed edge filter before the convolutions. 0 gives them raw depth."""
    patch_channels: LayerWidth
    """Output channels of the first convolution."""
    patches_per_token: tuple[PositiveInteger, PositiveInteger]
    """Rows and columns of the second convolution, whose stride is its size."""
    num_attention_heads: PositiveInteger
    """Of the cross-attention."""
    depth_latent_dim: LayerWidth
    """Width of the velocity estimator's depth compression."""
    estimator_hidden_dim: LayerWidth
    """Width of the velocity estimator's LSTM."""
    proprio_hidden_dim: LayerWidth
    """Hidden width of the proprioceptive tokenizer."""
    rnn_hidden_dim: LayerWidth
    """Width of the GRU."""
    actor_hidden_dims: list[LayerWidth]
    """Hidden widths of the action head."""
    critic_hidden_dims: list[LayerWidth]
    """Hidden widths of the critic."""
    use_critic_lateral_inputs: bool
    """The critic also gets terrain heights beside the base and the feet, and the path's width and curvature."""
    use_advantage_scale_head: bool
    """The critic also predicts the magnitude of each state's advantage, and advantages are divided by it."""
    use_auxiliary_head: bool
    """In training, a small head on the actor's features also predicts the return. It is not exported."""
    auxiliary_reward_terms: list[str]
    """Reward terms whose mean over the next quarter of a second the auxiliary head also predicts."""
    use_status_inputs: bool
    """The actor also gets a standing flag, a pulse after each start from rest, and the time that depth is overdue."""
    symmetric: bool
    """Tie the weights so that a mirrored observation gives exactly the mirrored action."""
    cross_attention: bool
    """false averages the depth tokens instead."""
    gated_fusion: bool
    """false substitutes a residual MLP with as many weights."""
    highway: bool
    """false decodes the GRU's output directly."""
    teacher_steps: NonNegativeInteger
    """0 is CReF. Above 0 is the HPL baseline: a teacher trains on height scans for this long, and is then distilled."""


class PPOConfig(ConfigSection):
    """Recurrent PPO."""

    num_steps_per_env: Scheduled[Annotated[int, Field(ge=1, le=1000)]]
    """Rollout length. Gradients are backpropagated through all of it."""
    num_learning_epochs: PositiveInteger
    """Passes over each rollout."""
    num_mini_batches: PositiveInteger
    """Groups of environments in each epoch."""
    num_estimator_epochs: PositiveInteger
    """How many of the epochs also train the velocity estimator."""
    num_critic_epochs: NonNegativeInteger
    """Additional epochs that train only the critic."""
    gamma: UnitIntervalSchedule
    """Discount factor."""
    gae_lambda: UnitIntervalSchedule
    """Trace decay of the actor's advantages. Lower gives less variance and more bias."""
    value_lambda: UnitInterval
    """Trace decay of the critic's targets."""
    advantage_scale_epsilon: PositiveSchedule
    """Added to the predicted scale that advantages are divided by. Higher gives high-variance states more weight."""
    clip_param: PositiveSchedule
    """Clip on the probability ratio."""
    entropy_coef: Schedule
    """Weight of the entropy bonus."""
    estimator_loss_coef: NonNegative
    """Weight of the velocity estimator's L2 loss."""
    auxiliary_loss_coef: Schedule
    """Weight of the auxiliary head's L2 loss."""
    smoothness_loss_coef: NonNegativeSchedule
    """Weight of a loss on the second difference of the mean action. Unlike a reward, its gradient has no noise."""
    action_bound_loss_coef: NonNegativeSchedule
    """Weight of a loss on mean actions whose targets lie beyond the joint limits, where exploration has no effect."""
    optimizer: Literal["muon", "adam"]
    """With "muon", Muon updates the weight matrices and Adam the other parameters."""
    whitening_strength: NonNegativeSchedule
    """Damping of the updates along the highest-variance directions of each layer's input. 0 disables it."""
    learning_rate: Positive
    """The actor's initial learning rate. It then adapts to target_kl."""
    learning_rate_range: PositiveRange
    """Bounds on the actor's learning rate."""
    target_kl: PositiveSchedule
    """Target KL divergence between the policy before and after an iteration."""
    encoder_learning_rate_scale: PositiveSchedule
    """The learning rate of the depth encoder and the attention, as a multiple of the actor's."""
    critic_learning_rate: PositiveSchedule
    """Of the critic and the velocity estimator."""
    weight_decay: NonNegative
    """On the matrices that Muon updates."""
    ema_window_iterations: PositiveInteger
    """The evaluated and exported policy is a moving average of the actor over about this many iterations."""
    max_grad_norm: Positive
    """The gradient of each parameter group is clipped to this norm."""
    initial_std: Positive
    """Initial standard deviation of the exploration noise, in units of action."""
    min_std: PositiveSchedule
    """Lower bound on the exploration noise."""
    max_std: PositiveSchedule
    """Upper bound on the exploration noise."""
