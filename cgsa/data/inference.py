"""Images in batches for a model in eval mode."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cgsa.data.images import UnreadableImageError, read_image

logger = logging.getLogger(__name__)


def image_batches(
    files: Sequence[str], size: int, *, skip_unreadable: bool = False
) -> Iterator[list[dict[str, Any]]]:
    """Detectron2's input dicts, each with its `index` in `files`, decoded one batch ahead."""

    def read(index: int) -> dict[str, Any] | None:
        try:
            return {"file_name": files[index], "index": index, "image": read_image(files[index])}
        except UnreadableImageError as error:
            if not skip_unreadable:
                raise
            logger.warning("Skipping: %s", error)
            return None

    # Decoders release the interpreter lock, so threads are enough.
    with ThreadPoolExecutor(size) as pool:
        ahead = pool.map(read, range(len(files))[:size])
        for number in range(1, math.ceil(len(files) / size) + 1):
            current = ahead
            ahead = pool.map(read, range(len(files))[number * size : (number + 1) * size])
            if batch := [entry for entry in current if entry is not None]:
                yield batch
