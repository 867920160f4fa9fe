"""The models. Importing this package registers them with Detectron2."""

from cgsa.modeling import backbones
from cgsa.modeling.base import DetectionModel
from cgsa.modeling.fcos.model import DropoutFCOS
from cgsa.modeling.meta_arch import SlotAwareDetector

__all__ = ["DetectionModel", "DropoutFCOS", "SlotAwareDetector", "backbones"]
