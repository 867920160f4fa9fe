"""What a run shows and logs."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.utils import comm
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

# File and class names are users' text, never markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Prints above a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(self.format(record), style="yellow" if record.levelno > logging.INFO else "")


def log_to_console() -> None:
    logger = logging.getLogger("cgsa")
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())
        logger.setLevel(logging.INFO if comm.is_main_process() else logging.WARNING)
        logger.propagate = False


@contextmanager
def log_to_file(folder: Path) -> Iterator[None]:
    """Our log and Detectron2's, tracebacks included, go to `log.txt`."""
    name = "log.txt" if comm.is_main_process() else f"log.txt.rank{comm.get_rank()}"
    handler = logging.FileHandler(folder / name, encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(name)s: %(message)s"))
    loggers = [logging.getLogger("cgsa"), logging.getLogger("detectron2")]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(logger.level or logging.INFO)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
        handler.close()


def progress_bar() -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not (console.is_terminal and comm.is_main_process()),
    )


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
