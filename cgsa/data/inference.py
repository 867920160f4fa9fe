"""Images in batches for a model in eval mode."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from detectron2.utils import comm

from cgsa.console import track
from cgsa.data.images import UnreadableImageError, read_image

logger = logging.getLogger(__name__)


def image_batches(
    files: Sequence[str], size: int, only: range | None = None, *, skip_unreadable: bool = False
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

    indices = range(len(files)) if only is None else only
    # Decoders release the interpreter lock, so threads are enough.
    with ThreadPoolExecutor(size) as pool:
        ahead = pool.map(read, indices[:size])
        for number in range(1, math.ceil(len(indices) / size) + 1):
            current = ahead
            ahead = pool.map(read, indices[number * size : (number + 1) * size])
            if batch := [entry for entry in current if entry is not None]:
                yield batch


def map_images[T](
    function: Callable[[list[dict[str, Any]]], Iterable[T]],
    files: Sequence[str],
    size: int,
    task: str,
    *,
    skip_unreadable: bool = False,
) -> dict[int, T]:
    """A batch function's results by index in `files`. Ranks share the work, and each gets all."""
    numbers = range(comm.get_rank(), len(files), comm.get_world_size())
    batches = image_batches(files, size, numbers, skip_unreadable=skip_unreadable)
    results = (
        (entry["index"], result)
        for batch in batches
        for entry, result in zip(batch, function(batch), strict=True)
    )
    shards = comm.all_gather(dict(track(results, task, len(numbers))))
    return dict(sorted(pair for shard in shards for pair in shard.items()))
