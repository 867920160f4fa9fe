"""Starting one process for each GPU, or as many CPU processes over gloo."""

import gc
import os
import signal
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from detectron2.utils import comm

from cgsa.errors import UserError, exit_on_user_error

TIMEOUT = timedelta(hours=1)  # long enough for rank 0 to score a large data set


def launch(
    main: Callable[..., object],
    processes: int,
    *,
    machines: int = 1,
    machine_rank: int = 0,
    url: str = "auto",
    use_cuda: bool,
    args: tuple[Any, ...] = (),
) -> None:
    """As Detectron2's `launch`, whose released build cannot start without CUDA."""
    if processes * machines <= 1:
        main(*args)
        return
    if use_cuda and processes > torch.cuda.device_count():
        raise UserError(f"--num-gpus is {processes}, but there are {torch.cuda.device_count()}")
    if url == "auto":
        if machines > 1:
            raise UserError("several machines need --dist-url tcp://HOST:PORT")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            url = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    layout = (processes, machines, machine_rank, url, use_cuda)
    workers = mp.spawn(_worker, (main, args, *layout), processes, join=False)

    def pass_on(number: int, _: object) -> None:
        for process in workers.processes:
            if process.is_alive():
                os.kill(process.pid, number)

    earlier = {one: signal.signal(one, pass_on) for one in (signal.SIGINT, signal.SIGTERM)}
    try:
        while not workers.join():
            pass
    except mp.ProcessExitedException as error:  # the worker has said why
        raise SystemExit(max(error.exit_code, 1)) from None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _worker(
    local_rank: int,
    main: Callable[..., object],
    args: tuple[Any, ...],
    processes: int,
    machines: int,
    machine_rank: int,
    url: str,
    use_cuda: bool,
) -> None:
    if use_cuda:
        torch.cuda.set_device(local_rank)
    torch.set_num_threads(max(torch.get_num_threads() // processes, 1))
    dist.init_process_group(
        "nccl" if use_cuda else "gloo",
        url,
        TIMEOUT,
        world_size=machines * processes,
        rank=machine_rank * processes + local_rank,
    )
    comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes)
    exit_on_user_error(main, *args)
    _leave_group()


def _leave_group() -> None:
    """A group that is still referred to keeps its threads, and they can abort Python's exit."""
    comm.synchronize()
    gc.collect()
    comm._LOCAL_PROCESS_GROUP = None
    comm._get_global_gloo_group.cache_clear()
    dist.destroy_process_group()
