"""A run's output folder, which never mixes two runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from filelock import FileLock, Timeout

from cgsa.checkpoint.native import SHAREABLE_NAME, save_checkpoint, save_shareable
from cgsa.errors import UserError, some
from cgsa.files import write_text
from cgsa.methods import Method
from cgsa.settings import dump_config, load_config, saved_settings

FINAL_NAME = "model_final.pth"
# A resumed run may differ in these, since they do not change what has been learned so far.
_FREE_ON_RESUME = (
    "OUTPUT_DIR",
    "VIS_PERIOD",
    "SOLVER.EPOCHS",  # SOLVER.MAX_ITER speaks for it
    "MODEL.PRECISION",
    "DATASETS.TEST",
    "TEST.",
    "SOLVER.CHECKPOINT",
    "SOLVER.ACCUMULATE",
    "SOLVER.MAX_SKIPPED_STEPS",
    "ADAPT.MAX_EMPTY_STEPS",
)


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file = self.path / "config.yaml"
        self.pointer_file = self.path / "last_checkpoint"
        self.unsaved_marker = self.path / ".unsaved"

    def last_checkpoint(self) -> Path | None:
        if not self.pointer_file.is_file():
            return None
        return self.path / self.pointer_file.read_text().strip()

    def earlier_config(self, resume: bool) -> CfgNode | None:
        """The config of the run to resume, or None if the folder is free for a new one."""
        if self.last_checkpoint() is not None:
            if resume:
                return load_config(self.config_file)
            raise UserError(
                f"{self.path} already holds a run: add --resume, or choose another OUTPUT_DIR"
            )
        # Ours without a checkpoint is a run that failed early, and has nothing to lose.
        ours = self.unsaved_marker.exists()
        patterns = ("config.*", "*.pth", "*.safetensors", "metrics.json", "report.html")
        if not ours and (taken := [f.name for one in patterns for f in self.path.glob(one)]):
            raise UserError(
                f"{self.path} already holds {some(taken)}: choose another output folder"
            )
        return None

    def check_same_run(self, cfg: CfgNode, earlier: CfgNode) -> None:
        then, now = saved_settings(earlier), saved_settings(cfg)
        changes = [
            f"{key} was {then.get(key)!r}, is {now.get(key)!r}"[:200]
            for key in sorted(then.keys() | now.keys())
            if then.get(key) != now.get(key) and not key.startswith(_FREE_ON_RESUME)
        ]
        if changes:
            raise UserError(
                f"{self.path} holds another run ({some(changes, 3)}): choose another output folder"
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep a second process from writing here at the same time."""
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if comm.is_main_process():
                lock.acquire(timeout=8)  # the workers of a killed run hold it for up to 5 s
        except Timeout:
            raise UserError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise UserError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def start(self) -> None:
        if comm.is_main_process():
            write_text(self.unsaved_marker, "")
            (self.path / "metrics.json").unlink(missing_ok=True)

    def save_config(self, cfg: CfgNode) -> None:
        if comm.is_main_process():
            write_text(self.config_file, dump_config(cfg))

    def save(self, cfg: CfgNode, method: Method, training: dict[str, Any], *, final: bool) -> None:
        if not comm.is_main_process():
            return
        name = FINAL_NAME if final else f"model_{training['iteration']:07d}.pth"
        if final:
            save_shareable(self.path / SHAREABLE_NAME, method.deployed, cfg, method.role)
        save_checkpoint(self.path / name, method.deployed, cfg, method.role, **training)
        write_text(self.pointer_file, name)
        self.unsaved_marker.unlink(missing_ok=True)
        numbered = sorted(self.path.glob(f"model_{'[0-9]' * 7}.pth"), reverse=True)
        for old in numbered[cfg.SOLVER.CHECKPOINTS_KEPT :]:
            if old.name != name:
                old.unlink()
        if final:
            for leftover in self.path.glob(".*.partial"):  # of a save that was killed
                leftover.unlink()
