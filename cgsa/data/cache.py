"""Results of slow scans, kept until the files behind them change."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from cgsa import __version__
from cgsa.errors import UserError
from cgsa.files import write_json

logger = logging.getLogger(__name__)


def cached(name: str, files: Sequence[Path], scan: Callable[[], Any]) -> Any:
    """`scan()` as JSON gives it back. It is not kept beside the data, often read-only."""
    stamps = [
        (str(file.resolve()), (info := file.stat()).st_size, info.st_mtime_ns) for file in files
    ]
    key = hashlib.sha256(json.dumps([__version__, stamps]).encode()).hexdigest()[:24]
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "cgsa" / f"{name}-{key}.json"
    with ExitStack() as stack:
        with suppress(OSError):
            # One rank scans while the others wait for its result.
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        with suppress(OSError, ValueError):
            return json.loads(path.read_bytes())
        logger.info("Scanning %s once; later runs use %s", name, path)
        result = scan()
        with suppress(UserError):  # a cache that cannot be written only costs time
            write_json(path, result)
        return result
