"""The tokens that slots are formed from: a frozen ViT's, or the detector's own features.

B images, N = grid * grid tokens, d token width.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
import yaml
from detectron2.config import CfgNode
from torch import Tensor, nn

from cgsa.errors import UserError
from cgsa.geometry import resize
from cgsa.hub import fetching, import_transformers, read_hub_json

Maps = Tensor | Sequence[Tensor]  # a batch, or (C, H, W) maps of different sizes


def _each(maps: Maps, function: Callable[[Tensor], Tensor]) -> Tensor:
    if isinstance(maps, Tensor):
        return function(maps)
    return torch.cat([function(one[None]) for one in maps])


class TokenEncoder(nn.Module, ABC):
    """Never trained, so every copy of a model shares one instance."""

    grid: int
    width: int

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @abstractmethod
    def forward(self, images: Maps, features: Maps) -> Tensor:
        """(B, N, d) in fp32, from RGB images in 0..1 or from their backbone features."""


class BackboneTokens(TokenEncoder):
    def __init__(self, *, width: int, grid: int) -> None:
        super().__init__()
        self.width, self.grid = width, grid

    def forward(self, images: Maps, features: Maps) -> Tensor:
        pooled = _each(features, lambda maps: resize(maps.detach().float(), (self.grid,) * 2))
        # Backbones differ in scale by orders of magnitude; the loss should not.
        return F.layer_norm(pooled.flatten(2).mT, [self.width])


class ViTTokens(TokenEncoder):
    """Patch tokens from before the final norm."""

    vit: Any
    mean: Tensor
    std: Tensor

    def __init__(self, *, description: dict[str, Any], size: int) -> None:
        super().__init__()
        self.description = description
        self.size = size
        self.vit, patch, self.width = self.create_vit(pretrained=False)
        self.grid = size // patch
        if size % patch:
            raise UserError(f"MODEL.HSA.ENCODER_SIZE must be a multiple of the patch size, {patch}")
        for key in ("mean", "std"):
            values = torch.tensor(description[key], dtype=torch.float32).view(3, 1, 1)
            self.register_buffer(key, values, persistent=False)
        self.requires_grad_(False).eval()

    def download_weights(self) -> None:
        with fetching(self.description["name"]):
            self.vit.load_state_dict(self.create_vit(pretrained=True)[0].state_dict())

    @abstractmethod
    def create_vit(self, *, pretrained: bool) -> tuple[nn.Module, int, int]:
        """The network without its final norm, its patch size and its width."""

    @abstractmethod
    def encode(self, pixels: Tensor) -> Tensor:
        """All tokens. Attention is fused on a GPU only: on a CPU that is twice as slow."""

    def forward(self, images: Maps, features: Maps) -> Tensor:
        pixels = _each(images, lambda batch: resize(batch, (self.size, self.size)))
        # Class and register tokens come first.
        return self.encode((pixels - self.mean) / self.std)[:, -(self.grid**2) :].float()


class TimmTokens(ViTTokens):
    def create_vit(self, *, pretrained: bool) -> tuple[nn.Module, int, int]:
        import timm

        vit: Any = timm.create_model(
            self.description["name"],
            pretrained=pretrained,
            num_classes=0,
            img_size=self.size,
        )
        vit.norm = vit.fc_norm = nn.Identity()
        return vit, vit.patch_embed.patch_size[0], vit.embed_dim

    def encode(self, pixels: Tensor) -> Tensor:
        for block in self.vit.blocks:
            block.attn.fused_attn = pixels.is_cuda
        return self.vit.forward_features(pixels)


class TransformersTokens(ViTTokens):
    def create_vit(self, *, pretrained: bool) -> tuple[nn.Module, int, int]:
        transformers = import_transformers()
        config = transformers.AutoConfig.for_model(**self.description["config"])
        if pretrained:
            vit = transformers.AutoModel.from_pretrained(self.description["name"], config=config)
        else:
            vit = transformers.AutoModel.from_config(config)
        vit.layernorm, vit.pooler = nn.Identity(), None
        return vit, config.patch_size, config.hidden_size

    def encode(self, pixels: Tensor) -> Tensor:
        self.vit.config._attn_implementation = "sdpa" if pixels.is_cuda else "eager"
        return self.vit(pixels, interpolate_pos_encoding=True).last_hidden_state


def build_token_encoder(cfg: CfgNode, feature_width: int) -> TokenEncoder:
    node = cfg.MODEL.HSA
    if node.ENCODER == "backbone":
        return BackboneTokens(width=feature_width, grid=node.GRID)
    description = yaml.safe_load(node.ENCODER_DESCRIPTION or describe_vit(node.ENCODER))
    kind = TransformersTokens if "config" in description else TimmTokens
    return kind(description=description, size=node.ENCODER_SIZE)


def describe_vit(name: str, *, raw_pixels: bool = False) -> str:
    """YAML with all that is needed to build the ViT and feed it, with no download."""
    import timm

    timm_name = name.removeprefix("timm/")
    description: dict[str, Any]
    if timm.is_model(timm_name):
        preprocessing: Any = timm.get_pretrained_cfg(timm_name)
        description = {
            "name": timm_name,
            "mean": list(preprocessing.mean),
            "std": list(preprocessing.std),
        }
    else:
        preprocessing = read_hub_json(name, "preprocessor_config.json")
        description = {
            "name": name,
            "config": read_hub_json(name, "config.json"),
            "mean": preprocessing["image_mean"],
            "std": preprocessing["image_std"],
        }
    if raw_pixels:
        description |= {"mean": [0, 0, 0], "std": [1, 1, 1]}
    return yaml.safe_dump(description)
