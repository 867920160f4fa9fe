"""DETR-family models from `transformers`, behind the detector interface."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import yaml
from detectron2.config import CfgNode, configurable
from packaging.version import Version
from torch import Tensor, nn

from cgsa.distributed import touch_all_parameters
from cgsa.errors import UserError
from cgsa.hub import import_transformers
from cgsa.modeling.detector import Detector, DetectorOutput, Predictions, QueryOffsets, Targets
from cgsa.modeling.hub_tuning import tune_hub_model
from cgsa.modeling.refiner import BoxRefiner
from cgsa.precision import full_precision

MODEL_TYPES = ("detr", "conditional_detr", "deformable_detr", "d_fine", "rt_detr", "rt_detr_v2")
EARLIER_LAYERS = 2  # of DETR's decoder, which learn through the heads that it shares
FINE_LEVEL = -3  # of the backbone's maps: stride 8


def can_refine(cfg: CfgNode) -> bool:
    """Whether a model's backbone gives a fine map that its queries do not see."""
    if not cfg.MODEL.HUB_CONFIG:
        return False
    config = yaml.safe_load(cfg.MODEL.HUB_CONFIG)["config"]
    single_scale = config["model_type"] in ("detr", "conditional_detr")
    return single_scale and len(config["backbone_config"]["out_indices"]) >= -FINE_LEVEL


def create_hub_model(description: str, class_names: Sequence[str]) -> Any:
    """With random weights and no download."""
    transformers = import_transformers()
    settings = yaml.safe_load(description)["config"] | {
        "id2label": dict(enumerate(class_names)),
        "label2id": {name: index for index, name in enumerate(class_names)},
    }
    config = transformers.AutoConfig.for_model(**settings)
    return transformers.AutoModelForObjectDetection.from_config(config, dtype=torch.float32)


class HubDetector(Detector):
    mean: Tensor
    std: Tensor

    @configurable
    def __init__(
        self, *, model: Any, mean: Sequence[float], std: Sequence[float], refine: bool = False
    ) -> None:
        super().__init__()
        self.model = model
        config = model.config
        two_stage = getattr(config, "two_stage", False)
        self.num_queries = config.two_stage_num_proposals if two_stage else config.num_queries
        self.query_width = config.d_model
        self.exclusive_classes = config.model_type == "detr"
        widths = model.model.backbone.intermediate_channel_sizes
        self.feature_width = widths[-2:][0]
        self.refiner = BoxRefiner(widths[FINE_LEVEL]) if refine else None
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        # Earlier releases would score the denoising queries as if they were the last layer's own.
        drops_denoising = Version(import_transformers().__version__) >= Version("5.18")
        queries = slice(None) if drops_denoising else slice(-self.num_queries, None)
        model.loss_function = partial(_loss_in_fp32, model.loss_function, queries)
        tune_hub_model(model)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        if not cfg.MODEL.HUB_CONFIG:
            raise UserError("MODEL.DETECTOR hub needs a hub name or folder as MODEL.WEIGHTS")
        preprocessor = yaml.safe_load(cfg.MODEL.HUB_CONFIG)["preprocessor"]
        normalised = preprocessor["do_normalize"]
        return {
            "model": create_hub_model(cfg.MODEL.HUB_CONFIG, cfg.MODEL.CLASS_NAMES),
            "mean": preprocessor["image_mean"] if normalised else [0.0] * 3,
            "std": preprocessor["image_std"] if normalised else [1.0] * 3,
            "refine": cfg.MODEL.REFINE_BOXES,
        }

    @property
    def pretrained_backbone(self) -> nn.Module:
        return self.model.model.backbone

    def forward(
        self,
        images: Tensor | Sequence[Tensor],
        targets: Sequence[Targets] | None = None,
        query_offsets: QueryOffsets | None = None,
    ) -> DetectorOutput:
        pixels, mask = self._normalise_and_pad(images)
        labels = None
        if targets is not None:
            labels = [{"class_labels": one.classes, "boxes": one.boxes} for one in targets]
        layered = self.exclusive_classes and self.training and targets is None
        levels: list[tuple[Tensor, Tensor]] = []  # the backbone's maps, with their masks
        with (
            self.pretrained_backbone.register_forward_hook(lambda *call: levels.extend(call[2])),
            self._adding(query_offsets, images, levels),
        ):
            result = self.model(
                pixel_values=pixels, pixel_mask=mask, labels=labels, output_hidden_states=layered
            )
        # Denoising queries, where there are any, come first.
        queries, logits, boxes = (
            values[:, -self.num_queries :].float()
            for values in (result.last_hidden_state, result.logits, result.pred_boxes)
        )
        probabilities = self._probabilities(logits)
        heads = Predictions(probabilities.logit(1e-6)[None], boxes[None])
        if layered:
            heads = self._earlier_heads(result.decoder_hidden_states).then(heads)
        if (proposed := getattr(result, "enc_topk_logits", None)) is not None:
            heads = Predictions(proposed.float()[None], result.enc_topk_bboxes[None]).then(heads)
        output = DetectorOutput(queries, probabilities, boxes, heads)
        if self.refiner is not None:
            sizes = torch.stack([mask[:, 0].sum(1), mask[:, :, 0].sum(1)], 1)
            output.refine = refine = self.refiner(levels[FINE_LEVEL][0], sizes)
            output.boxes = refine(boxes)
        if targets is not None:
            # These models skip some parameters when there is no box.
            output.losses["loss_detection"] = result.loss + touch_all_parameters(self)
            certain = [one.boxes.new_ones(len(one)) for one in targets]
            output.losses |= output.refiner_losses([one.boxes for one in targets], certain)
        return output

    def _probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)[..., :-1] if self.exclusive_classes else logits.sigmoid()

    def _earlier_heads(self, states: tuple[Tensor, ...]) -> Predictions:
        """`states` are the decoder's input, then each layer's output."""
        queries = self.model.model.decoder.layernorm(torch.stack(states)[1:-1][-EARLIER_LAYERS:])
        probabilities = self._probabilities(self.model.class_labels_classifier(queries))
        return Predictions(probabilities.logit(1e-6), self.model.bbox_predictor(queries).sigmoid())

    def _normalise_and_pad(self, images: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        if isinstance(images, Tensor):
            pixels = (images - self.mean) / self.std
            mask = torch.ones_like(pixels[:, 0])
        else:
            height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))

            def pad(values: Tensor) -> Tensor:
                return F.pad(values, [0, width - values.shape[-1], 0, height - values.shape[-2]])

            pixels = torch.stack([pad((image - self.mean) / self.std) for image in images])
            mask = torch.stack([pad(torch.ones_like(image[0])) for image in images])
        return pixels.contiguous(memory_format=torch.channels_last), mask

    def _adding(
        self,
        query_offsets: QueryOffsets | None,
        images: Tensor | Sequence[Tensor],
        levels: Sequence[tuple[Tensor, Tensor]],
    ) -> AbstractContextManager[object]:
        """A hook puts the offsets into the decoder. By then the backbone has filled `levels`."""
        if query_offsets is None:
            return nullcontext()

        def add_offsets(module: nn.Module, args: object, kwargs: dict[str, Any]) -> None:
            padded, mask = levels[-2:][0]
            features: Any = padded
            if not isinstance(images, Tensor):
                sizes = zip(mask[:, :, 0].sum(1), mask[:, 0].sum(1), strict=True)
                features = [one[:, :h, :w] for one, (h, w) in zip(padded, sizes, strict=True)]
            content = kwargs["inputs_embeds"]
            denoising = content.shape[1] - self.num_queries
            kwargs["inputs_embeds"] = content + F.pad(query_offsets(features), [0, 0, denoising, 0])

        return self.model.model.decoder.register_forward_pre_hook(add_offsets, with_kwargs=True)


def _loss_in_fp32(
    loss: Callable[..., Any],
    queries: slice,
    logits: Tensor,
    labels: object,
    device: torch.device,
    boxes: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Any:
    # Their matchers raise on NaN, where the trainer would rather skip the step.
    if not (total := logits.sum() + boxes.sum()).isfinite():
        return total, {}, None
    logits, boxes = logits[:, queries].float(), boxes[:, queries].float()
    with full_precision(logits.device):
        return loss(logits, labels, device, boxes, *args, **kwargs)
