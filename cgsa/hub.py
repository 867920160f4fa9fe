"""Files of a model on the Hugging Face hub, or of a local folder in the same layout."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cgsa.errors import UserError, first_line


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turn the many ways in which a download fails into one message."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"cannot get {name}: check the name and the network, or give a local path "
            f"({first_line(error)})"
        ) from error


def read_hub_json(name: str, filename: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    with fetching(f"{filename} of {name}"):
        path = Path(name, filename) if Path(name).is_dir() else hf_hub_download(name, filename)
        return json.loads(Path(path).read_bytes())


def import_transformers() -> Any:
    """It takes seconds to import, and only hub models need it."""
    try:
        import transformers
    except ImportError as error:
        raise UserError("hub models need `pip install transformers`") from error
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers
