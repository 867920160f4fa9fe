"""`cgsa export`: a model for use outside this package."""

import logging
from pathlib import Path
from typing import Any

from cgsa.checkpoint.hub_models import save_as_hub_model
from cgsa.checkpoint.reading import read_model
from cgsa.commands.recipe import Location
from cgsa.console import log_to_console
from cgsa.errors import UserError, check_choice
from cgsa.onnx_export import export_onnx
from cgsa.predictor import load

logger = logging.getLogger(__name__)


def export(model: Location, output: Location, *, format: str = "onnx", **loading: Any) -> Path:
    """Write an ONNX file, or a folder for `transformers`. `loading` goes to `load`."""
    log_to_console()
    check_choice("--format", format, ["onnx", "transformers"])
    output = Path(output)
    if format == "onnx":
        if output.suffix != ".onnx":
            raise UserError(f"{output} should end in .onnx; for a folder add --format transformers")
        export_onnx(load(model, device="cpu", precision="fp32", **loading).model, output)
    else:
        if any(loading.values()):
            raise UserError("--format transformers saves the model as it is, with no other option")
        if output.is_file() or any(output.glob("*")):
            raise UserError(f"{output} is not empty: choose another output folder")
        save_as_hub_model(read_model(str(model)), output)
    logger.info("Wrote %s", output)
    return output
