"""The paper's equations, computed literally, against our rearranged forms."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cgsa.modeling.slots.fusion import QueryFusion
from cgsa.modeling.slots.hierarchy import GuidedSlotHierarchy, SlotHierarchy


def hierarchy(kind=SlotHierarchy, **options):
    sizes = {"grid": 3, "token_width": 10, "slots": 3, "width": 8, "decoder_width": 12}
    return kind(**sizes | options).eval()


def literal_attention(module, tokens, noise, claims=None):
    """Eq. 1 for one set of tokens, slot by slot."""
    hidden = module.embed[1](F.relu(module.embed[0](module.token_norm(tokens))))
    inputs = module.embed_norm(hidden)
    keys, values = module.key(inputs), module.value(inputs)
    slots = [module.mean[0, 0] + module.log_sigma[0, 0].exp() * one for one in noise]
    for _ in range(3):
        scores = [(keys @ module.query(module.slot_norm(s)) / len(s) ** 0.5).exp() for s in slots]
        shares = [score / sum(scores) for score in scores]
        updated = []
        for slot, share in zip(slots, shares, strict=True):
            weight = share * (1 if claims is None else claims) + 1e-8
            slot = module.gru(weight / weight.sum() @ values, slot)
            updated.append(slot + module.mlp[1](F.relu(module.mlp[0](module.mlp_norm(slot)))))
        slots = updated
    return slots, shares


def literal_decoder(module, slots, positions, priors=None):
    """Eq. 2: one MLP with d + 1 outputs on slot + position."""
    last_weight = torch.cat([module.to_token.weight, module.to_mask.weight])
    last_bias = torch.cat([module.to_token.bias, module.to_mask.bias])
    maps, weights = [], []
    for index, slot in enumerate(slots):
        hidden = slot + positions
        for layer in (module.first, *module.middle):
            hidden = F.relu(layer(hidden))
        output = F.linear(hidden, last_weight, last_bias)
        maps.append(output[:, :-1])
        weights.append(output[:, -1].exp() * (1 if priors is None else priors[index]))
    masks = [weight / sum(weights) for weight in weights]
    return maps, masks, sum(mask[:, None] * one for mask, one in zip(masks, maps, strict=True))


def literal_hierarchy(module, tokens, distance, guided):
    """Alg. 1 and Eq. 3 for one image, parent by parent."""
    if guided:
        tokens = tokens - tokens.mean(0)
    parents, claims, loss, levels = [tokens], [None], 0, []
    for level in module.levels:
        slots, new_claims = [], []
        for parent, claim, noise in zip(parents, claims, level.start_noise, strict=True):
            children, shares = literal_attention(level.attention, parent, noise, claim)
            slots += children
            new_claims += [share * (1 if claim is None else claim) for share in shares]
        priors = new_claims if guided else None
        maps, masks, rebuilt = literal_decoder(level.decoder, slots, module.positions, priors)
        parents, claims = ([tokens] * len(slots), priors) if guided else (maps, [None] * len(slots))
        loss = loss + distance(rebuilt - tokens).mean()
        levels.append((torch.stack(slots), torch.stack(masks)))
    return levels, loss


@pytest.mark.parametrize(
    ("kind", "depth", "slots", "loss"),
    [
        (SlotHierarchy, 1, 4, "mse"),
        (SlotHierarchy, 2, 3, "mse"),
        (SlotHierarchy, 3, 2, "l1"),
        (GuidedSlotHierarchy, 2, 3, "mse"),
    ],
)
def test_outputs_and_gradients_equal_the_literal_equations(kind, depth, slots, loss):
    module, tokens = hierarchy(kind, depth=depth, slots=slots, loss=loss), torch.randn(2, 9, 10)
    result = module(tokens, reconstruct=True)
    distance = torch.square if loss == "mse" else torch.abs
    literal = [
        literal_hierarchy(module, one, distance, kind is GuidedSlotHierarchy) for one in tokens
    ]

    for image, (levels, _) in enumerate(literal):
        for level, (vectors, masks) in enumerate(levels):
            assert len(vectors) == slots ** (level + 1)
            torch.testing.assert_close(result.vectors[level][image], vectors)
            torch.testing.assert_close(result.reconstructions[level].masks[image], masks)
    ours, theirs = module.loss(result), sum(loss for _, loss in literal) / 2
    torch.testing.assert_close(ours, theirs)
    parameters = list(module.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(ours, parameters), torch.autograd.grad(theirs, parameters)
    )


def test_the_loss_holds_every_level_and_not_only_the_fine_one():
    module, tokens = hierarchy(), torch.randn(2, 9, 10)
    result = module(tokens, reconstruct=True)
    coarse, fine = (F.mse_loss(level.rebuilt, tokens) for level in result.reconstructions)
    torch.testing.assert_close(module.loss(result), coarse + fine)
    module.loss(result).backward()
    assert module.levels[0].decoder.to_mask.weight.grad.abs().sum() > 0


def test_inference_skips_the_fine_decoder_and_gives_the_same_slots():
    module, tokens = hierarchy(), torch.randn(2, 9, 10)
    expected = module(tokens, reconstruct=True).vectors[-1]
    module.levels[-1].decoder = None
    assert torch.equal(module(tokens, reconstruct=False).vectors[-1], expected)


def test_start_noise_is_fixed_at_inference_and_fresh_in_training():
    module, tokens = hierarchy(dropout=0), torch.randn(3, 9, 10)
    alone = module(tokens[1:2], False).vectors[-1]
    torch.testing.assert_close(module(tokens, False).vectors[-1][1:2], alone)
    module.train()
    assert not torch.allclose(module(tokens, False).vectors[-1], module(tokens, False).vectors[-1])


def test_token_sampling_applies_to_the_fine_level_in_training_only():
    module, tokens = hierarchy(fine_token_share=1 / 3), torch.randn(2, 9, 10)
    for training, counts in [(True, [9, 3]), (False, [9, 9])]:
        levels = module.train(training)(tokens, True).reconstructions
        assert [level.masks.shape[-1] for level in levels] == counts


def test_each_slot_offsets_its_own_run_of_queries():
    """Eq. 4."""
    fusion = QueryFusion(slots=25, slot_width=8, queries=300, query_width=4)
    slots = torch.randn(1, 25, 8)
    assert fusion(slots).eq(0).all()
    torch.nn.init.normal_(fusion.mapper[1].weight)
    runs = [fusion.mapper[1](F.relu(fusion.mapper[0](slot))).view(12, 4) for slot in slots[0]]
    torch.testing.assert_close(fusion(slots)[0], torch.cat(runs))


@pytest.mark.parametrize("seed", range(20))
def test_any_split_gives_every_query_one_offset_of_its_own(seed):
    slots, queries = np.random.default_rng(seed).integers(1, [120, 320]).tolist()
    fusion = QueryFusion(slots=slots, slot_width=4, queries=queries, query_width=2)
    assert fusion(torch.randn(1, slots, 4)).shape == (1, queries, 2)
    assert len(fusion.offset_of_query.unique()) == queries
    owners = fusion.offset_of_query // (fusion.mapper[1].out_features // 2)
    runs = owners.bincount(minlength=slots)
    assert (owners.diff() >= 0).all() and runs.max() - runs.min() <= 1
