"""The `cgsa` command. It imports nothing heavy until the arguments are in order."""

import argparse
import time
from collections.abc import Sequence

import cgsa
from cgsa.errors import exit_on_user_error

MODEL = "an output folder of cgsa, an RT-DETR or CGSA .pth, or a hub name or folder"
DATA = "COCO JSON, a VOC folder, a YOLO data.yaml or a registered name"
IMAGES = "the image folder of the data, if it is not found near the annotations"


def main(arguments: Sequence[str] | None = None) -> None:
    started = time.perf_counter()
    exit_on_user_error(_run, vars(build_parser().parse_args(arguments)), started)


def _run(given: dict[str, object], started: float) -> None:
    command = getattr(cgsa, str(given.pop("command")))
    keywords = {name: value for name, value in given.items() if value is not None}
    if isinstance(words := keywords.get("settings"), list):
        from cgsa.settings import pairs

        keywords |= {"settings": pairs(words), "started": started}
    command(**keywords)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="cgsa", description=cgsa.__doc__)
    parser.add_argument("--version", action="version", version=cgsa.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=function)
        return command

    adapt = add("adapt", "adapt", "adapt a detector to a folder of unlabelled images")
    adapt.add_argument("--images", required=True, metavar="DIR", help="the unlabelled images")
    methods = ["cgsa", "committee", "mean-teacher", "ssal"]
    adapt.add_argument("--method", choices=methods, help="default: cgsa")
    adapt.add_argument("--source", metavar="DATA", help=f"for ssal, the labelled source: {DATA}")
    adapt.add_argument("--source-images", metavar="DIR", help="the image folder of --source")
    _add_model_options(adapt)
    _add_training_options(adapt)

    train = add("train", "train", "train a detector on labelled images")
    _add_data_options(train)
    train.add_argument(
        "--model", metavar="M", help=f"rtdetr (default) or fcos; or, to fine-tune, {MODEL}"
    )
    _add_loading_options(train)
    _add_training_options(train)

    evaluate = add("eval", "evaluate", "score a detector on labelled images")
    _add_data_options(evaluate)
    _add_model_options(evaluate)
    _add_device_options(evaluate)
    evaluate.add_argument("--protocol", choices=["coco", "voc07", "voc12"], help="default: coco")
    evaluate.add_argument("--json", metavar="FILE", help="write the scores, in percent")
    evaluate.add_argument("--reliability", metavar="PNG", help="draw the reliability diagram")

    predict = add("predict", "predict", "detect in images, folders and videos")
    predict.add_argument("inputs", nargs="+", metavar="INPUT")
    predict.add_argument("--output", required=True, metavar="OUT", help="for pictures and JSON")
    predict.add_argument("--threshold", type=float, help="the lowest score to keep (default 0.4)")
    predict.add_argument("--slots", action="store_true", help="draw the slot masks too")
    _add_model_options(predict)
    _add_device_options(predict)

    export = add("export", "export", "write a detector as ONNX, or back for transformers")
    export.add_argument("--output", required=True, metavar="FILE.onnx")
    export.add_argument("--format", choices=["onnx", "transformers"], help="default: onnx")
    _add_model_options(export)
    return parser


def _add_model_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--model", required=True, metavar="M", help=MODEL)
    command.add_argument("--classes", type=_names, metavar="a,b", help="keep only these classes")
    _add_loading_options(command)


def _add_loading_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--size", type=int, metavar="N", help="the short side, or the side if the model stretches")
    add("--names", type=_names, metavar="a,b", help="all class names, for a .pth that has none")
    add("--variant", choices=["plain", "dsp", "m"], help="of an RT-DETR .pth; default: by its name")


def _add_device_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", help="cpu, cuda, cuda:1, ...; default: a GPU if there is one")
    command.add_argument("--precision", choices=["auto", "bf16", "fp16", "fp32"])


def _add_data_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("--data", required=True, help=DATA)
    command.add_argument("--images", metavar="DIR", help=IMAGES)


def _add_training_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--output", required=True, metavar="OUT", help="the same command again resumes in it")
    length = command.add_mutually_exclusive_group()
    length.add_argument("--minutes", type=float, metavar="N", help="wall time, without --val")
    length.add_argument("--steps", type=int, metavar="N", help="a step count in place of a time")
    add("--val", metavar="DATA", help="labelled images to score on; they steer nothing")
    add("--val-images", metavar="DIR", help="the image folder of --val")
    add(
        "settings",
        nargs="*",
        metavar="KEY VALUE",
        help="config values, such as SOLVER.BASE_LR 1e-4",
    )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
