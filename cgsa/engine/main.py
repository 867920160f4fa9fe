"""The command line of a Detectron2 project."""

from argparse import Namespace

from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser

from cgsa.console import log_to_console
from cgsa.engine.launch import launch
from cgsa.engine.run import Run
from cgsa.engine.testing import evaluate_only
from cgsa.errors import UserError, exit_on_user_error
from cgsa.settings import load_config


def main() -> None:
    exit_on_user_error(_start, default_argument_parser().parse_args())


def _start(args: Namespace) -> None:
    if not args.config_file:
        raise UserError("give --config-file, such as configs/adapt_bdd.yaml")
    log_to_console()
    cfg = load_config(args.config_file, args.opts)
    launch(
        _work,
        args.num_gpus,
        machines=args.num_machines,
        machine_rank=args.machine_rank,
        url=args.dist_url,
        use_cuda=cfg.MODEL.DEVICE.startswith("cuda"),
        args=(cfg, args),
    )


def _work(cfg: CfgNode, args: Namespace) -> None:
    if args.eval_only:
        evaluate_only(cfg, resume=args.resume)
    else:
        Run(cfg, resume=args.resume, may_extend=True).train()
