"""Backbones with maps at strides 8, 16 and 32: ResNet-vd, VGG-16, or any timm model."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn
from torchvision.models import vgg
from torchvision.transforms import Normalize

from cgsa.errors import UserError, check_choice
from cgsa.hub import fetching
from cgsa.modeling.layers import ConvNorm

logger = logging.getLogger(__name__)

STRIDES = {"res3": 8, "res4": 16, "res5": 32}
RESNET_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}


class ThreeLevelBackbone(Backbone):
    """Takes RGB in 0..1."""

    def describe(self, channels: Sequence[int], freeze_norm: bool) -> None:
        self._out_features = list(STRIDES)
        self._out_feature_strides = STRIDES
        self._out_feature_channels = dict(zip(STRIDES, channels, strict=True))
        norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        self.frozen_norms = [norm.requires_grad_(False).eval() for norm in norms if freeze_norm]

    def download_weights(self) -> None:
        logger.warning("MODEL.WEIGHTS is empty, so the backbone starts untrained")

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self.frozen_norms:
            norm.eval()
        return self


class ResidualBlock(nn.Module):
    def __init__(
        self, inputs: int, width: int, *, stride: int, bottleneck: bool, project: bool
    ) -> None:
        super().__init__()
        relu = nn.ReLU(inplace=True)
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            self.branch = nn.Sequential(
                ConvNorm(inputs, width, 1, activation=relu),
                ConvNorm(width, width, 3, stride=stride, activation=relu),
                ConvNorm(width, self.outputs, 1),
            )
        else:
            self.branch = nn.Sequential(
                ConvNorm(inputs, width, 3, stride=stride, activation=relu),
                ConvNorm(width, width, 3),
            )
        self.pool = nn.AvgPool2d(2, ceil_mode=True) if stride == 2 else nn.Identity()
        self.shortcut = ConvNorm(inputs, self.outputs, 1) if project else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features).add_(self.shortcut(self.pool(features))).relu_()


class ResNetVD(ThreeLevelBackbone):
    """ResNet with a three-convolution stem and average pooling in its shortcuts."""

    def __init__(self, *, depth: int, freeze_at: int, freeze_norm: bool) -> None:
        super().__init__()
        check_choice("MODEL.RESNETS.DEPTH", depth, RESNET_BLOCKS)
        relu = nn.ReLU(inplace=True)
        self.stem = nn.Sequential(
            ConvNorm(3, 32, 3, stride=2, activation=relu),
            ConvNorm(32, 32, 3, activation=relu),
            ConvNorm(32, 64, 3, activation=relu),
            nn.MaxPool2d(3, 2, 1),
        )
        self.stages = nn.ModuleList()
        channels = [64]
        for stage, count in enumerate(RESNET_BLOCKS[depth]):
            blocks: list[ResidualBlock] = []
            for _ in range(count):
                blocks.append(
                    ResidualBlock(
                        blocks[-1].outputs if blocks else channels[-1],
                        64 * 2**stage,
                        stride=2 if stage and not blocks else 1,
                        bottleneck=depth >= 50,
                        project=not blocks,
                    )
                )
            self.stages.append(nn.Sequential(*blocks))
            channels.append(blocks[-1].outputs)
        for part in [self.stem, *self.stages][:freeze_at]:
            part.requires_grad_(False)
        self.describe(channels[-3:], freeze_norm)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps = [*maps[-2:], stage(maps[-1])]
        return dict(zip(STRIDES, maps, strict=True))


class TimmBackbone(ThreeLevelBackbone):
    def __init__(self, *, name: str, freeze_at: int, freeze_norm: bool) -> None:
        super().__init__()
        self.name = name
        self.body = _create_timm_model(name, features_only=True)
        levels = self.body.feature_info
        strides = levels.reduction()
        if not set(STRIDES.values()) <= set(strides):
            raise UserError(f"backbone {name} has strides {strides}; 8, 16 and 32 are needed")
        self.levels = [strides.index(stride) for stride in STRIDES.values()]
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(self.body.pretrained_cfg[key]).view(3, 1, 1))
        if freeze_at:
            self._freeze_through(levels.module_name()[min(freeze_at, len(strides)) - 1])
        self.describe([levels.channels()[level] for level in self.levels], freeze_norm)

    def download_weights(self) -> None:
        trained = _create_timm_model(self.name, features_only=True, pretrained=True)
        self.body.load_state_dict(trained.state_dict())

    def _freeze_through(self, last: str) -> None:
        for name, module in self.body.named_modules():
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
            if name.replace(".", "_") == last.replace(".", "_"):
                module.requires_grad_(False)
                return

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        maps = self.body((images - self.mean) / self.std)
        picked = [maps[level] for level in self.levels]
        if getattr(self.body, "output_fmt", None) == "NHWC":
            picked = [features.permute(0, 3, 1, 2) for features in picked]
        return dict(zip(STRIDES, picked, strict=True))


class VGG16(ThreeLevelBackbone):
    """Gives the pooled outputs of blocks 3, 4 and 5."""

    def __init__(self, *, freeze_at: int) -> None:
        super().__init__()
        self.layers = vgg.make_layers(vgg.cfgs["D"])
        self.normalise = Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        pools = [n for n, layer in enumerate(self.layers, 1) if isinstance(layer, nn.MaxPool2d)]
        self.layers[: [0, *pools][min(freeze_at, len(pools))]].requires_grad_(False)
        self.describe([256, 512, 512], freeze_norm=False)

    def download_weights(self) -> None:
        trained = _create_timm_model("vgg16.tv_in1k", pretrained=True)
        self.layers.load_state_dict(trained.features.state_dict())

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features, pooled = self.normalise(images), []
        for layer in self.layers:
            features = layer(features)
            if isinstance(layer, nn.MaxPool2d):
                pooled.append(features)
        return dict(zip(STRIDES, pooled[2:], strict=True))


def _create_timm_model(name: str, **options: bool) -> Any:
    import timm

    with fetching(f"timm model {name}"):
        return timm.create_model(name, **options)


@BACKBONE_REGISTRY.register()
def build_vgg16_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    return VGG16(freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT)


@BACKBONE_REGISTRY.register()
def build_resnet_vd_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    backbone = cfg.MODEL.BACKBONE
    return ResNetVD(
        depth=cfg.MODEL.RESNETS.DEPTH,
        freeze_at=backbone.FREEZE_AT,
        freeze_norm=backbone.FREEZE_NORM,
    )


@BACKBONE_REGISTRY.register()
def build_timm_feature_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    backbone = cfg.MODEL.BACKBONE
    return TimmBackbone(
        name=backbone.TIMM_NAME, freeze_at=backbone.FREEZE_AT, freeze_norm=backbone.FREEZE_NORM
    )
