"""From a config and the files that it names to a model with weights."""

import logging
import re
from dataclasses import dataclass

from detectron2.config import CfgNode
from detectron2.modeling import build_model

from cgsa.checkpoint.loading import ADD_ONS, SLOT_PREFIXES, load_strictly, with_classes
from cgsa.checkpoint.reading import read_model
from cgsa.checkpoint.stored import StoredModel, count_numbered
from cgsa.errors import UserError
from cgsa.modeling import DetectionModel
from cgsa.modeling.backbones import ThreeLevelBackbone
from cgsa.modeling.slots.tokens import ViTTokens, describe_vit

logger = logging.getLogger(__name__)


@dataclass
class StartingWeights:
    model: StoredModel | None = None  # MODEL.WEIGHTS
    slots: StoredModel | None = None  # MODEL.HSA.WEIGHTS

    @classmethod
    def from_config(cls, cfg: CfgNode, model: StoredModel | None = None) -> "StartingWeights":
        """`model` spares a second reading of MODEL.WEIGHTS."""
        if model is None and cfg.MODEL.WEIGHTS:
            model = read_model(cfg.MODEL.WEIGHTS)
        if model is not None and model.role == "slots":
            raise UserError(f"{model.name} holds only slots: give it as MODEL.HSA.WEIGHTS")
        hsa = cfg.MODEL.HSA
        # Slots that were trained with the detector are the ones that its mapper understands.
        if not (hsa.ENABLED and hsa.WEIGHTS) or (model is not None and model.has("hsa.")):
            return cls(model)
        slots = read_model(hsa.WEIGHTS)
        # A level's weights do not depend on its slot count, so they suit any n and depth.
        wanted = re.compile(rf"hsa\.(?!.*start_noise|hierarchy\.levels\.[^0-{hsa.DEPTH - 1}])")
        slots.state = {key: value for key, value in slots.state.items() if wanted.match(key)}
        if not slots.state:
            raise UserError(f"{slots.name} holds no slots")
        return cls(model, slots)

    def complete(self, cfg: CfgNode) -> None:
        """Fill in the settings that belong to the weights and that the config leaves open."""
        node = cfg.MODEL
        known = self.model.settings if self.model else {}
        if not node.CLASS_NAMES:
            node.CLASS_NAMES = known.get("MODEL.CLASS_NAMES", [])
            node.KEEP_CLASSES = node.KEEP_CLASSES or known.get("MODEL.KEEP_CLASSES", [])
        node.HUB_CONFIG = node.HUB_CONFIG or known.get("MODEL.HUB_CONFIG", "")
        for setting in ADD_ONS:
            node[setting] |= known.get(f"MODEL.{setting}", False)
        node.RTDETR.DISCRETE_SAMPLING |= known.get("MODEL.RTDETR.DISCRETE_SAMPLING", False)
        of_slots = self.slots.settings if self.slots else known
        if not of_slots.get("MODEL.HSA.ENABLED"):
            of_slots = {}
        node.HSA.GUIDED = of_slots.get("MODEL.HSA.GUIDED", node.HSA.GUIDED)
        if node.HSA.ENABLED and node.HSA.ENCODER != "backbone":
            node.HSA.ENCODER_DESCRIPTION = (
                of_slots.get("MODEL.HSA.ENCODER_DESCRIPTION")
                or node.HSA.ENCODER_DESCRIPTION
                or describe_vit(node.HSA.ENCODER)
            )

    def build(self, cfg: CfgNode, *, new_classes: bool = False) -> DetectionModel:
        """A model to train. Slots and add-ons that no file brings start with no effect."""
        model = build_model(cfg)
        stored = self.model
        if stored is not None:
            state = with_classes(stored, model, cfg.MODEL.CLASS_NAMES, allow_new=new_classes)
            if stored.has("hsa.") and not cfg.MODEL.HSA.ENABLED:
                logger.warning("HSA is off, so the slots of %s are left out", stored.name)
                state = {k: v for k, v in state.items() if not k.startswith(SLOT_PREFIXES)}
            fresh = [] if stored.has("hsa.") else list(SLOT_PREFIXES)
            fresh += [prefix for prefix in ADD_ONS.values() if not stored.has(prefix)]
            load_strictly(model, state, stored.name, fresh)
        if self.slots is not None:
            levels = "hsa.hierarchy.levels"
            deeper = range(count_numbered(self.slots.state, levels), cfg.MODEL.HSA.DEPTH)
            others = ["detector.", "fusion.", "hsa.tokens.", *(f"{levels}.{n}." for n in deeper)]
            load_strictly(model, self.slots.state, self.slots.name, others)
        if cfg.MODEL.PRETRAINED:
            self._download_missing(model)
        return model

    def _download_missing(self, model: DetectionModel) -> None:
        has_vit = any(one and one.has("hsa.tokens.") for one in (self.model, self.slots))
        if self.model is None and isinstance(model.pretrained_backbone, ThreeLevelBackbone):
            model.pretrained_backbone.download_weights()
        for module in model.modules():
            if isinstance(module, ViTTokens) and not has_vit:
                module.download_weights()


def build_trained_model(cfg: CfgNode, stored: StoredModel) -> DetectionModel:
    """A model to run: every weight must come from the file, and every stored one be used."""
    StartingWeights.from_config(cfg, stored).complete(cfg)
    for setting, prefix in ADD_ONS.items():
        cfg.MODEL[setting] = stored.has(prefix)
    model = build_model(cfg)
    state = with_classes(stored, model, cfg.MODEL.CLASS_NAMES, allow_new=False)
    load_strictly(model, state, stored.name)
    return model.eval()
