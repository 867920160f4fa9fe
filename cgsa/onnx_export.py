"""ONNX with resizing, slots and box decoding inside the graph."""

import json
import logging
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import torch
from torch import Tensor, nn

from cgsa.errors import UserError
from cgsa.files import replacing
from cgsa.modeling import DetectionModel, SlotAwareDetector

OPSET = 18  # the first with antialiased resizing


class WholePipeline(nn.Module):
    def __init__(self, model: SlotAwareDetector) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, H, W, 3) uint8 RGB to corner boxes in its pixels, scores and classes."""
        _, height, width, _ = images.shape
        prepared = self.model.resize(images.permute(0, 3, 1, 2).float()) / 255
        boxes, scores, classes = self.model.best_detections(self.model.run(prepared)[0])
        x1, y1, x2, y2 = boxes.clamp(0, 1).unbind(-1)
        return torch.stack([x1 * width, y1 * height, x2 * width, y2 * height], -1), scores, classes


def export_onnx(model: DetectionModel, path: Path) -> None:
    """`model` is in fp32 on the CPU. Batch, height and width stay dynamic."""
    if not isinstance(model, SlotAwareDetector):
        raise UserError("ONNX export covers the query-based detectors, not FCOS")
    try:
        from onnxscript import ir
    except ImportError as error:
        raise UserError("export needs `pip install onnx onnxscript`") from error
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    example = torch.zeros(2, 371, 503, 3, dtype=torch.uint8)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(None), torch.no_grad():
        program = torch.onnx.export(
            WholePipeline(model).eval(),
            (example,),
            input_names=["images"],
            output_names=["boxes", "scores", "classes"],
            dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
        if node.op_type == "Resize" and node.attributes.get_int("antialias"):
            # As PyTorch does: at the borders, weigh only the pixels that exist.
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
    program.model.metadata_props["class_names"] = json.dumps(model.class_names)
    with replacing(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
