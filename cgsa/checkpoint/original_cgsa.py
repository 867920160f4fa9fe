"""The files of CGSA's authors: their pretrained slots, and whole adapted models."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cgsa.checkpoint.stored import Renames, State, StoredModel, count_numbered, rename, tensors_of
from cgsa.errors import UserError
from cgsa.modeling.slots.tokens import describe_vit

VIT, PATCH = "timm/vit_base_patch16_224.dino", 16


def _level_renames(level: int) -> Renames:
    encoder, decoder = rf"encoder_l{level + 1}\.", rf"decoder_l{level + 1}\."
    ours = f"hsa.hierarchy.levels.{level}"
    attention = {
        "slots_mu": "mean",
        "slots_logsigma": "log_sigma",
        "Q": "query",
        "K": "key",
        "V": "value",
        "norm": "slot_norm",
        "gru": "gru",
        r"mlp\.layer1": "mlp.0",
        r"mlp\.layer2": "mlp.1",
        r"mlp\.norm": "mlp_norm",
        r"initial_mlp\.0": "token_norm",
        r"initial_mlp\.1": "embed.0",
        r"initial_mlp\.3": "embed.1",
        r"initial_mlp\.4": "embed_norm",
    }
    layers = ["first", "middle.0", "middle.1", "to_token"]
    return [
        (rf"{encoder}(update_norm|f|final_layer)\.", None),
        *((encoder + theirs, f"{ours}.attention.{name}") for theirs, name in attention.items()),
        *((f"{decoder}layer{n}", f"{ours}.decoder.{name}") for n, name in enumerate(layers, 1)),
    ]


HSA_RENAMES: Renames = [
    ("pos_dec", "hsa.hierarchy.positions"),
    *_level_renames(0),
    *_level_renames(1),
]
VIT_RENAMES: Renames = [(r"model\.norm\.", None), (r"model\.", "hsa.tokens.vit.")]


def import_hsa(name: str, weights: State) -> StoredModel:
    state = rename(weights, HSA_RENAMES, name)
    for key in [key for key in state if ".to_token." in key]:
        state[key], state[key.replace("to_token", "to_mask")] = state[key][:-1], state[key][-1:]
    try:
        positions = state["hsa.hierarchy.positions"] = state["hsa.hierarchy.positions"][0]
        decoder_width = len(state["hsa.hierarchy.levels.0.decoder.first.weight"])
    except KeyError as error:
        raise UserError(f"{name} holds only part of the slots: {error} is missing") from error
    settings = {
        "MODEL.HSA.ENABLED": True,
        "MODEL.HSA.GUIDED": False,
        "MODEL.HSA.ENCODER": VIT,
        # These slots were trained on pixels without the ViT's own normalisation.
        "MODEL.HSA.ENCODER_DESCRIPTION": describe_vit(VIT, raw_pixels=True),
        "MODEL.HSA.ENCODER_SIZE": math.isqrt(len(positions)) * PATCH,
        "MODEL.HSA.DEPTH": count_numbered(state, "hsa.hierarchy.levels"),
        "MODEL.HSA.WIDTH": positions.shape[1],
        "MODEL.HSA.DECODER_WIDTH": decoder_width,
    }
    return StoredModel(name, state, settings, "slots")


def add_slots(detector: StoredModel, content: dict[str, Any]) -> StoredModel:
    """Complete the detector of a whole CGSA checkpoint with the entries that lie beside it."""
    name = detector.name
    if missing := [entry for entry in ("dinosaur", "vis_encoder") if entry not in content]:
        raise UserError(f"{name} has a slot mapper but no '{missing[0]}' entry")
    slots = import_hsa(name, tensors_of(content["dinosaur"]))
    vit = rename(tensors_of(content["vis_encoder"]), VIT_RENAMES, name)
    if (key := "hsa.tokens.vit.pos_embed") in vit:
        vit[key] = _resample_like_dino(vit[key], slots.settings["MODEL.HSA.ENCODER_SIZE"] // PATCH)
    settings = detector.settings | slots.settings
    run = len(detector.state["fusion.mapper.1.weight"]) // settings["MODEL.RTDETR.WIDTH"]
    settings["MODEL.HSA.SLOTS"] = round((300 / run) ** (1 / settings["MODEL.HSA.DEPTH"]))
    return StoredModel(name, detector.state | slots.state | vit, settings, "imported")


def _resample_like_dino(positions: Tensor, grid: int) -> Tensor:
    """DINO stretches its position table by a factor a little over the true one."""
    side = math.isqrt(positions.shape[1] - 1)
    if side == grid:
        return positions
    table = positions[:, 1:].mT.unflatten(2, (side, side))
    table = F.interpolate(table, scale_factor=(grid + 0.1) / side, mode="bicubic")
    return torch.cat([positions[:, :1], table.flatten(2).mT], 1)
