"""The checkpoints of RT-DETR's authors, v1 and v2."""

import logging
import re
from pathlib import Path
from typing import Any

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from cgsa.checkpoint.stored import Renames, State, StoredModel, count_numbered, rename
from cgsa.errors import UserError, check_choice

logger = logging.getLogger(__name__)

COCO_NAMES = [category["name"] for category in COCO_CATEGORIES if category["isthing"]]
VARIANTS = ("plain", "dsp", "m")

_BLOCK, _OUR_BLOCK = r"backbone\.res_layers\.(\d)\.blocks\.(\d+)", r"detector.backbone.stages.\1.\2"
_AIFI, _OUR_AIFI = r"encoder\.encoder\.0\.layers\.0", "detector.encoder.intra_scale"
_LAYER, _OUR_LAYER = r"decoder\.decoder\.layers\.(\d+)", r"detector.decoder.layers.\1"


def fusion_renames(encoder: str) -> Renames:
    """The convolutional half of the encoder, which the hub layout names alike."""
    rules: list[tuple[str, str | None]] = [
        (rf"{encoder}\.lateral_convs", "detector.encoder.laterals"),
        (rf"{encoder}\.downsample_convs", "detector.encoder.downsamples"),
    ]
    for theirs, ours in [("fpn_blocks", "top_down"), ("pan_blocks", "bottom_up")]:
        block, our_block = rf"{encoder}\.{theirs}\.(\d)", rf"detector.encoder.{ours}.\1"
        rules += [
            (rf"{block}\.conv1", f"{our_block}.main"),
            (rf"{block}\.conv2", f"{our_block}.bypass"),
            (rf"{block}\.conv3", f"{our_block}.output"),
            (rf"{block}\.bottlenecks\.(\d)\.conv1", rf"{our_block}.blocks.\2.dense"),
            (rf"{block}\.bottlenecks\.(\d)\.conv2", rf"{our_block}.blocks.\2.pointwise"),
        ]
    return rules


RENAMES: Renames = [
    (r".*\.(anchors|valid_mask|num_points_scale)$", None),  # computed from the input's size
    *((rf"backbone\.conv1\.conv1_{n + 1}", f"detector.backbone.stem.{n}") for n in range(3)),
    *((rf"{_BLOCK}\.branch2{part}", f"{_OUR_BLOCK}.branch.{n}") for n, part in enumerate("abc")),
    (rf"{_BLOCK}\.short(\.conv(?=\.conv|\.norm))?", f"{_OUR_BLOCK}.shortcut"),
    (r"encoder\.input_proj\.(\d)\.(0|conv)", r"detector.encoder.projections.\1.conv"),
    (r"encoder\.input_proj\.(\d)\.(1|norm)", r"detector.encoder.projections.\1.norm"),
    (rf"{_AIFI}\.self_attn\.out_proj", f"{_OUR_AIFI}.attention.output"),
    (rf"{_AIFI}\.self_attn", f"{_OUR_AIFI}.attention"),
    (rf"{_AIFI}\.linear1", f"{_OUR_AIFI}.mlp.0"),
    (rf"{_AIFI}\.linear2", f"{_OUR_AIFI}.mlp.2"),
    (rf"{_AIFI}\.norm1", f"{_OUR_AIFI}.attention_norm"),
    (rf"{_AIFI}\.norm2", f"{_OUR_AIFI}.mlp_norm"),
    *fusion_renames("encoder"),
    (r"decoder\.input_proj", "detector.projections"),
    (r"decoder\.enc_output\.(0|proj)", "detector.selection.embed.0"),
    (r"decoder\.enc_output\.(1|norm)", "detector.selection.embed.1"),
    (r"decoder\.enc_score_head", "detector.selection.class_head"),
    (r"decoder\.enc_bbox_head\.layers", "detector.selection.box_head"),
    (r"decoder\.denoising_class_embed", "detector.denoiser.class_embedding"),
    (r"decoder\.query_pos_head\.layers", "detector.decoder.box_embedding"),
    (rf"{_LAYER}\.self_attn\.out_proj", f"{_OUR_LAYER}.attention.output"),
    (rf"{_LAYER}\.self_attn", f"{_OUR_LAYER}.attention"),
    (rf"{_LAYER}\.cross_attn\.sampling_offsets", f"{_OUR_LAYER}.sampler.offsets"),
    (rf"{_LAYER}\.cross_attn\.attention_weights", f"{_OUR_LAYER}.sampler.weights"),
    (rf"{_LAYER}\.cross_attn\.(value|output)_proj", rf"{_OUR_LAYER}.sampler.\2"),
    (rf"{_LAYER}\.linear1", f"{_OUR_LAYER}.mlp.0"),
    (rf"{_LAYER}\.linear2", f"{_OUR_LAYER}.mlp.1"),
    (rf"{_LAYER}\.norm1", f"{_OUR_LAYER}.attention_norm"),
    (rf"{_LAYER}\.norm2", f"{_OUR_LAYER}.sampler_norm"),
    (rf"{_LAYER}\.norm3", f"{_OUR_LAYER}.mlp_norm"),
    (r"decoder\.dec_score_head\.(\d+)", f"{_OUR_LAYER}.class_head"),
    (r"decoder\.dec_bbox_head\.(\d+)\.layers", f"{_OUR_LAYER}.box_head"),
    (r"decoder\.slot_mapper\.net\.0", "fusion.mapper.0"),  # added by CGSA's authors
    (r"decoder\.slot_mapper\.net\.2", "fusion.mapper.1"),
]


def import_rtdetr(name: str, weights: State, variant: str | None = None) -> StoredModel:
    """Shapes hide the `variant`: dsp samples whole cells, m is scored at its third layer."""
    state = _split_attention(rename(weights, RENAMES, name))
    if variant is None:
        words = re.split(r"[_.-]", Path(name).stem.lower())
        variant = next((word for word in VARIANTS if word in words), "plain")
        logger.info("Taking %s as RT-DETR variant '%s' (the others: --variant)", name, variant)
    check_choice("the variant", variant, VARIANTS)
    if variant == "m":
        unused = re.compile(r"detector\.decoder\.layers\.[3-9]")
        state = {key: value for key, value in state.items() if not unused.match(key)}
    settings = describe_rtdetr(name, state) | {"MODEL.RTDETR.DISCRETE_SAMPLING": variant == "dsp"}
    return StoredModel(name, state, settings)


def describe_rtdetr(name: str, state: State, heads: int = 8) -> dict[str, Any]:
    """The settings that the shapes show."""

    def outputs(key: str) -> int:
        if f"detector.{key}.weight" not in state:
            raise UserError(f"{name} is not a whole RT-DETR: it has nothing for {key}")
        return len(state[f"detector.{key}.weight"])

    blocks = count_numbered(state, "detector.backbone.stages.2")
    bottleneck = "detector.backbone.stages.0.0.branch.2.conv.weight" in state
    depth = {(False, 2): 18, (False, 6): 34, (True, 6): 50, (True, 23): 101}.get(
        (bottleneck, blocks)
    )
    if depth is None:
        raise UserError(f"{name} has a backbone other than ResNet-vd 18, 34, 50 or 101")
    return {
        "MODEL.RESNETS.DEPTH": depth,
        "MODEL.BACKBONE.FREEZE_NORM": bottleneck,
        "MODEL.BACKBONE.FREEZE_AT": int(bottleneck),
        "MODEL.RTDETR.ENCODER_WIDTH": outputs("encoder.projections.0.conv"),
        "MODEL.RTDETR.ENCODER_HIDDEN": outputs("encoder.intra_scale.mlp.0"),
        "MODEL.RTDETR.FUSION_WIDTH": outputs("encoder.top_down.0.main.conv"),
        "MODEL.RTDETR.WIDTH": outputs("selection.embed.0"),
        "MODEL.RTDETR.HIDDEN": outputs("decoder.layers.0.mlp.0"),
        "MODEL.RTDETR.HEADS": heads,
        "MODEL.RTDETR.LAYERS": count_numbered(state, "detector.decoder.layers"),
        "MODEL.RTDETR.POINTS": outputs("decoder.layers.0.sampler.weights") // (3 * heads),
        "MODEL.CLASS_NAMES": COCO_NAMES if outputs("selection.class_head") == 80 else [],
        "MODEL.HSA.ENABLED": False,
    }


def _split_attention(state: State) -> State:
    """PyTorch's attention packs three projections into one tensor."""
    split = {}
    for key, value in state.items():
        module, packed, kind = key.partition("in_proj_")
        if packed:
            for role, part in zip(("query", "key", "value"), value.chunk(3), strict=True):
                split[f"{module}{role}.{kind}"] = part
        else:
            split[key] = value
    return split
