import torch
from models.helpers import perturb_parameters
from torch import nn
from torch.nn import functional

from cref_cli.models.fusion import CrossModalAttention, GatedResidualFusion, HighwayGate


def test_cross_modal_attention_equals_torch_multihead_attention():
    module = perturb_parameters(CrossModalAttention(48, 4))
    reference = nn.MultiheadAttention(48, 4, batch_first=True).requires_grad_(False)
    reference.in_proj_weight.copy_(torch.cat([module.query.weight, module.key.weight, module.value.weight]))
    reference.out_proj.load_state_dict(module.output.state_dict())
    proprio, tokens = torch.randn(5, 48), torch.randn(5, 12, 48)
    output, weights = reference(module.query_norm(proprio)[:, None], tokens, tokens, average_attn_weights=False)
    torch.testing.assert_close(module(proprio, tokens), (output[:, 0], weights[:, :, 0]), atol=1e-4, rtol=0)


def test_fusion_and_highway_gates_match_paper_equations():
    fusion, highway = perturb_parameters(GatedResidualFusion(8)), perturb_parameters(HighwayGate(8, 6))
    x, h = torch.randn(4, 8), torch.randn(4, 6)
    content, gate = fusion.second(functional.elu(fusion.first(fusion.norm(x)))).chunk(2, 1)
    torch.testing.assert_close(fusion(x), x + content * gate.sigmoid())
    z = h @ highway.recurrent.weight.T
    beta = torch.sigmoid(torch.cat([z, x], 1) @ highway.gate.weight.T + highway.gate.bias)
    torch.testing.assert_close(highway(h, x), (beta * z + (1 - beta) * x, beta))
