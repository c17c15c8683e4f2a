"""Bringing a team together: alone, by `--devices N`, or under torchrun or SLURM's srun."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins import environments
from lightning_fabric.strategies import DDPStrategy
from torch import distributed

from modalshift.core.errors import UsageError
from modalshift.training.team import LostProcessError, Team

_STEP_PATIENCE = timedelta(minutes=10)
_PREPARATION_PATIENCE = timedelta(days=1)
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def is_first_process() -> bool:
    cluster = _cluster()
    return cluster is None or cluster[0].global_rank() == 0


@contextmanager
def assemble(device: torch.device, devices: int | None) -> Iterator[Team]:
    """This process's team. When the first process leaves the block, it dismisses the others."""
    if devices is not None and devices < 1:
        raise UsageError("--devices must be 1 or more")
    if cluster := _cluster():
        environment, here = cluster
        if devices not in (None, here):
            raise UsageError(
                f"the launcher started {here} processes on each machine; leave out --devices"
            )
        joining = _joined(device.type, environment, here)
    elif devices and devices > 1:
        joining = _with_workers(device, devices)
    else:
        yield Team.alone(device)
        return
    with joining as team:
        yield team
        if not team.rank:
            team.send({})


def _cluster() -> tuple[environments.ClusterEnvironment, int] | None:
    """The launcher that started several processes, if one did, and how many on each machine."""
    variables = os.environ
    if environments.TorchElasticEnvironment.detect():
        if int(variables["WORLD_SIZE"]) == 1:
            return None
        return environments.TorchElasticEnvironment(), int(variables["LOCAL_WORLD_SIZE"])
    # A batch script has SLURM_NTASKS too, but only srun starts that many, and sets these.
    if (tasks := int(variables.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        return environments.SLURMEnvironment(), tasks // int(variables["SLURM_STEP_NUM_NODES"])
    return None


@contextmanager
def _joined(kind: str, environment: environments.ClusterEnvironment, here: int) -> Iterator[Team]:
    if kind == "mps":
        raise UsageError("an Apple GPU serves one process; train with one, or with --device cpu")
    machines, spare = divmod(environment.world_size(), here)
    if spare or environment.local_rank() >= here:
        raise UsageError("every machine needs as many tasks; give SLURM --ntasks-per-node")
    devices = [torch.device("cpu")] * here
    if kind == "cuda":
        # A scheduler may show each task its own GPU alone.
        devices = [torch.device(kind, n % torch.cuda.device_count()) for n in range(here)]
    strategy = DDPStrategy(
        parallel_devices=devices, cluster_environment=environment, timeout=_STEP_PATIENCE
    )
    fabric = Fabric(accelerator=kind, strategy=strategy, devices=here, num_nodes=machines)
    try:
        # Not `fabric.launch`: the processes are there already, and none must run the script anew.
        strategy.setup_environment()
        team = Team(fabric, distributed.new_group(backend="gloo", timeout=_PREPARATION_PATIENCE))
    except RuntimeError as error:
        raise LostProcessError(f"the processes could not find each other: {error}") from error
    try:
        yield team
    finally:
        team.talk = None
        distributed.destroy_process_group()


class _OneMachine(environments.LightningEnvironment):
    def __init__(self, rank: int, size: int) -> None:
        super().__init__()
        self._rank = rank
        self.set_world_size(size)

    def local_rank(self) -> int:
        return self._rank

    def node_rank(self) -> int:
        return 0


@contextmanager
def join_locally(kind: str, rank: int, size: int, meeting: Path) -> Iterator[Team]:
    """Meet through the file `meeting` and talk over loopback, so no port opens to the network."""
    threads = torch.get_num_threads()
    loopback = next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "")
    unset = [name for name in _INTERFACE_VARIABLES if loopback and name not in os.environ]
    os.environ.update(dict.fromkeys(unset, loopback))
    torch.set_num_threads(max(1, threads // size))
    try:
        distributed.init_process_group(
            "nccl" if kind == "cuda" and distributed.is_nccl_available() else "gloo",
            store=distributed.FileStore(str(meeting), size),
            rank=rank,
            world_size=size,
            timeout=_STEP_PATIENCE,
        )
        with _joined(kind, _OneMachine(rank, size), size) as team:
            yield team
    finally:
        torch.set_num_threads(threads)
        for name in unset:
            del os.environ[name]


@contextmanager
def _with_workers(device: torch.device, size: int) -> Iterator[Team]:
    """Start the other processes from a module of ours, never from the caller's script."""
    present = {"cuda": torch.cuda.device_count(), "cpu": max(2, os.cpu_count() or 1), "mps": 1}
    if size > present[device.type]:
        raise UsageError(f"--devices can be at most {present[device.type]} on this {device.type}")
    if device.index is not None:
        raise UsageError("with --devices, give --device cuda; CUDA_VISIBLE_DEVICES picks the GPUs")
    with ExitStack() as stack:
        meeting = Path(stack.enter_context(TemporaryDirectory())) / "meeting"
        workers = [_start_worker(stack, device.type, n, size, meeting) for n in range(1, size)]
        if not all(worker.stdout and worker.stdout.readline() for worker in workers):
            raise LostProcessError("a training process could not start; try without --devices")
        with join_locally(device.type, 0, size, meeting) as team:
            yield team


def _start_worker(stack: ExitStack, *arguments: object) -> subprocess.Popen[bytes]:
    # -P: a file in the working folder must not stand in for a library.
    command = [sys.executable, "-P", "-m", "modalshift.training.worker", *map(str, arguments)]
    # In a session of its own, so that Ctrl-C reaches only the first process, which saves.
    worker = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, start_new_session=True
    )
    stack.enter_context(worker)
    stack.callback(worker.kill)  # it writes nothing, so nothing is lost
    return worker
