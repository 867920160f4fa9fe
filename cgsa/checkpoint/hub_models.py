"""Models in the layout of `transformers`: reading them, and saving them back."""

import json
from pathlib import Path
from typing import Any

import torch
import yaml

from cgsa.checkpoint.loading import LENS_PREFIX, REFINER_PREFIX
from cgsa.checkpoint.original_rtdetr import describe_rtdetr, fusion_renames
from cgsa.checkpoint.stored import Renames, StoredModel, our_keys, rename
from cgsa.errors import UserError, some
from cgsa.files import write_json
from cgsa.hub import fetching, import_transformers, read_hub_json
from cgsa.modeling.backbones import RESNET_BLOCKS
from cgsa.modeling.hub import MODEL_TYPES, create_hub_model

PREPROCESSOR_FILE = "preprocessor_config.json"

# What our RT-DETR takes for granted. A model that differs runs through `transformers`.
_USUAL_RTDETR = {
    "activation_function": "silu",
    "encoder_activation_function": "gelu",
    "decoder_activation_function": "relu",
    "encoder_layers": 1,
    "encode_proj_layers": [2],
    "feat_strides": [8, 16, 32],
    "num_feature_levels": 3,
    "normalize_before": False,
    "learn_initial_query": False,
    "positional_encoding_temperature": 10000,
    "decoder_offset_scale": 0.5,
    "decoder_method": "default",
    "batch_norm_eps": 1e-5,
    "layer_norm_eps": 1e-5,
}
_USUAL_BACKBONE = {
    "model_type": "rt_detr_resnet",
    "embedding_size": 64,
    "hidden_act": "relu",
    "downsample_in_bottleneck": False,
    "downsample_in_first_stage": False,
}


def _conv_norm(theirs: str, ours: str) -> Renames:
    return [
        (rf"{theirs}\.(convolution|0)\.", f"{ours}.conv."),
        (rf"{theirs}\.(normalization|1)\.", f"{ours}.norm."),
    ]


def _transformer_layer(theirs: str, ours: str, second_linear: int) -> Renames:
    projections = {"q": "query", "k": "key", "v": "value", "(?:o|out)": "output"}
    return [
        *(
            (rf"{theirs}\.self_attn\.{a}_proj", f"{ours}.attention.{b}")
            for a, b in projections.items()
        ),
        (rf"{theirs}\.self_attn_layer_norm", f"{ours}.attention_norm"),
        (rf"{theirs}\.(?:mlp\.)?fc1", f"{ours}.mlp.0"),
        (rf"{theirs}\.(?:mlp\.)?fc2", f"{ours}.mlp.{second_linear}"),
        (rf"{theirs}\.final_layer_norm", f"{ours}.mlp_norm"),
    ]


_BLOCK = r"model\.backbone\.model\.encoder\.stages\.(\d)\.layers\.(\d+)"
_OUR_BLOCK = r"detector.backbone.stages.\1.\2"
_LAYER, _OUR_LAYER = r"model\.decoder\.layers\.(\d+)", r"detector.decoder.layers.\1"
RTDETR_RENAMES: Renames = [
    (r".*\.n_points_scale$", None),
    *_conv_norm(r"model\.backbone\.model\.embedder\.embedder\.(\d)", r"detector.backbone.stem.\1"),
    *_conv_norm(rf"{_BLOCK}\.layer\.(\d)", rf"{_OUR_BLOCK}.branch.\3"),
    *_conv_norm(rf"{_BLOCK}\.shortcut(?:\.1)?", f"{_OUR_BLOCK}.shortcut"),
    *_conv_norm(r"model\.encoder_input_proj\.(\d)", r"detector.encoder.projections.\1"),
    *_conv_norm(r"model\.decoder_input_proj\.(\d)", r"detector.projections.\1"),
    *_transformer_layer(
        r"model\.encoder\.(?:aifi|encoder)\.0\.layers\.0", "detector.encoder.intra_scale", 2
    ),
    *fusion_renames(r"model\.encoder"),
    (r"model\.enc_output", "detector.selection.embed"),
    (r"model\.enc_score_head", "detector.selection.class_head"),
    (r"model\.enc_bbox_head\.layers", "detector.selection.box_head"),
    (r"model\.denoising_class_embed", "detector.denoiser.class_embedding"),
    (r"model\.decoder\.query_pos_head\.layers", "detector.decoder.box_embedding"),
    *_transformer_layer(_LAYER, _OUR_LAYER, 1),
    (rf"{_LAYER}\.encoder_attn_layer_norm", f"{_OUR_LAYER}.sampler_norm"),
    (
        rf"{_LAYER}\.encoder_attn\.(?:sampling|attention)_(offsets|weights)",
        rf"{_OUR_LAYER}.sampler.\2",
    ),
    (rf"{_LAYER}\.encoder_attn\.(value|output)_proj", rf"{_OUR_LAYER}.sampler.\2"),
    (r"(?:model\.decoder\.)?class_embed\.(\d+)", f"{_OUR_LAYER}.class_head"),
    (r"(?:model\.decoder\.)?bbox_embed\.(\d+)\.layers", f"{_OUR_LAYER}.box_head"),
]
RENAMES: dict[str, Renames] = {"rtdetr": RTDETR_RENAMES, "hub": [("", "detector.model.")]}


def import_hub_model(name: str) -> StoredModel:
    model_type = read_hub_json(name, "config.json").get("model_type")
    if model_type not in MODEL_TYPES:
        raise UserError(f"{name} is a '{model_type}' model; supported: {', '.join(MODEL_TYPES)}")
    with fetching(name):
        model, notes = import_transformers().AutoModelForObjectDetection.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
    for kind in ("missing_keys", "unexpected_keys", "mismatched_keys"):
        if keys := sorted(key for key in map(str, notes[kind]) if "num_batches_tracked" not in key):
            raise UserError(f"{name} has {kind.replace('_', ' ')}: {some(keys)}")

    config = json.loads(model.config.to_json_string(use_diff=False))
    names = [label for _, label in sorted(model.config.id2label.items())]
    for key in ("id2label", "label2id", "_name_or_path"):
        config.pop(key, None)
    preprocessor = _read_preprocessor(name, stretches="num_denoising" in config)
    detector = "rtdetr" if _is_usual_rtdetr(config, preprocessor) else "hub"
    state = rename(model.state_dict(), RENAMES[detector], name)
    settings: dict[str, Any] = {}
    if detector == "rtdetr":
        settings = describe_rtdetr(name, state, config["decoder_attention_heads"])
        settings["MODEL.RTDETR.QUERIES"] = config["num_queries"]
    size = preprocessor["size"]
    keeps_aspect = "shortest_edge" in size
    settings |= {
        "MODEL.DETECTOR": detector,
        "MODEL.HUB_CONFIG": yaml.safe_dump({"config": config, "preprocessor": preprocessor}),
        "MODEL.CLASS_NAMES": names,
        # COCO's ids have gaps, which DETR's head keeps as rows of this name.
        "MODEL.KEEP_CLASSES": [one for one in names if one != "N/A"] if "N/A" in names else [],
        "MODEL.HSA.ENABLED": False,
        "INPUT.KEEP_ASPECT": keeps_aspect,
        "INPUT.SIZE": [size[side] for side in _sides(keeps_aspect)],
    }
    return StoredModel(name, state, settings)


def save_as_hub_model(stored: StoredModel, folder: Path) -> None:
    settings = stored.settings
    if not settings.get("MODEL.HUB_CONFIG"):
        raise UserError(f"{stored.name} did not come from a `transformers` model")
    parts = {"hsa.": "slots", REFINER_PREFIX: "a box refiner", LENS_PREFIX: "a lens"}
    for prefix, part in parts.items():
        if stored.has(prefix):
            raise UserError(
                f"{stored.name} has {part}, which `transformers` has no place for: "
                "export to ONNX, or adapt with --method committee"
            )
    model = create_hub_model(settings["MODEL.HUB_CONFIG"], settings["MODEL.CLASS_NAMES"])
    state = model.state_dict()
    keys = our_keys(state, RENAMES[settings["MODEL.DETECTOR"]], stored.name)
    model.load_state_dict(state | {theirs: stored.state[ours] for theirs, ours in keys.items()})
    model.save_pretrained(folder)
    preprocessor = yaml.safe_load(settings["MODEL.HUB_CONFIG"])["preprocessor"]
    preprocessor["size"] = dict(
        zip(_sides(settings["INPUT.KEEP_ASPECT"]), settings["INPUT.SIZE"], strict=True)
    )
    write_json(folder / PREPROCESSOR_FILE, preprocessor, indent=2)


def _sides(keeps_aspect: bool) -> tuple[str, str]:
    return ("shortest_edge", "longest_edge") if keeps_aspect else ("height", "width")


def _read_preprocessor(name: str, *, stretches: bool) -> dict[str, Any]:
    """A folder that holds the model alone gets the defaults of its family."""
    preprocessor: dict[str, Any] = {
        "image_processor_type": "RTDetrImageProcessor" if stretches else "DetrImageProcessor",
        "do_normalize": not stretches,
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
        "size": {"height": 640, "width": 640} if stretches else 800,
    }
    if not Path(name).is_dir() or Path(name, PREPROCESSOR_FILE).is_file():
        preprocessor |= read_hub_json(name, PREPROCESSOR_FILE)
    size = preprocessor["size"]
    size = (
        {"shortest_edge": size} if isinstance(size, int) else {k: v for k, v in size.items() if v}
    )
    if "max_height" in size:
        size = dict(zip(_sides(True), sorted([size["max_height"], size["max_width"]]), strict=True))
    if "shortest_edge" in size:
        size.setdefault("longest_edge", preprocessor.pop("max_size", None) or 1333)
    return preprocessor | {"size": size}


def _is_usual_rtdetr(config: dict[str, Any], preprocessor: dict[str, Any]) -> bool:
    return (
        config["model_type"].startswith("rt_detr")
        and all(config.get(key, usual) == usual for key, usual in _USUAL_RTDETR.items())
        and all(
            config["backbone_config"].get(key) == usual for key, usual in _USUAL_BACKBONE.items()
        )
        and tuple(config["backbone_config"]["depths"]) in RESNET_BLOCKS.values()
        and config["encoder_attention_heads"] == config["decoder_attention_heads"]
        and config["num_denoising"] > 0
        and not preprocessor["do_normalize"]
        and "height" in preprocessor["size"]
    )
