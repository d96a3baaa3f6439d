"""What all PyTorch networks share: the choice of device, layers, saving, loading and the training loop."""

import copy
import io
import itertools
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ictaflow.errors import UserError
from ictaflow.files import to_jsonable, write_atomically
from ictaflow.locks import acquire_lock
from ictaflow.progress import log
from ictaflow.training.settings import Checkpoint, Hardware, Training

_gpu_locks: list[IO[str]] = []  # held until the process ends


class ComputeContext(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    threads: int

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run the block deterministically with this device and thread count, then restore the previous settings."""
        with ExitStack() as restore:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(self.threads)
            if self.device.type == "cuda":
                restore.enter_context(torch.cuda.device(self.device))
                restore.callback(
                    torch.use_deterministic_algorithms,
                    torch.are_deterministic_algorithms_enabled(),
                    warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
                )
                torch.use_deterministic_algorithms(True, warn_only=True)
            yield


def choose_compute(hardware: Hardware) -> ComputeContext:
    """Return CUDA if there is a usable GPU; otherwise the CPU, with bfloat16 if it supports that.

    A GPU uses float32. These small networks are no faster there in bfloat16, and autocast would run a recurrent
    layer in float16, in which its gradients underflow.
    """
    if hardware.device != "cpu" and (gpus := find_usable_gpus()):
        return ComputeContext(torch.device("cuda", _get_process_gpu(gpus)), torch.float32, hardware.threads)
    if hardware.device == "cuda":
        raise UserError(
            "this job asked for a GPU, but torch finds none that it can run on. Install a CUDA build of torch "
            "that supports the card, or run without: set cluster.gpus to false and device to auto"
        )
    is_bfloat16 = hardware.precision == "auto" and torch.cpu._is_avx512_bf16_supported()
    return ComputeContext(
        torch.device("cpu"), torch.bfloat16 if is_bfloat16 else torch.float32, hardware.threads
    )


def find_usable_gpus() -> tuple[int, ...]:
    """Return the indices of the GPUs whose compute capability this build of torch supports."""
    if not torch.cuda.is_available():
        return ()
    architectures = [
        int(name.split("_")[1].rstrip("af")) for name in torch.cuda.get_arch_list() if "_" in name
    ]
    min_capability = divmod(min(architectures, default=0), 10)
    gpus = range(torch.cuda.device_count())
    return tuple(gpu for gpu in gpus if torch.cuda.get_device_capability(gpu) >= min_capability)


@cache
def _get_process_gpu(gpus: tuple[int, ...]) -> int:
    return gpus[claim_gpu(len(gpus), Path(tempfile.gettempdir()) / f"ictaflow-gpus-{os.getuid()}")]


def claim_gpu(gpu_count: int, lock_directory: Path) -> int:
    """Return the index of the GPU with the fewest of this user's jobs, and lock a slot on it until exit."""
    lock_directory.mkdir(exist_ok=True, mode=0o700)
    for index in itertools.count():
        slot, gpu = divmod(index, gpu_count)
        with suppress(BlockingIOError):
            _gpu_locks.append(acquire_lock(lock_directory / f"{slot}-{gpu}", blocking=False))
            break
    return gpu


def build_convolution(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> list[nn.Module]:
    """Return a 1-D convolution with batch normalisation, as 2-D layers of height 1.

    Only 2-D layers have channels-last kernels, which are about twice as fast on a CPU.
    """
    return [
        nn.Conv2d(
            in_channels, out_channels, (1, kernel_size), (1, stride), (0, kernel_size // 2), bias=False
        ),
        nn.BatchNorm2d(out_channels),
    ]


def to_image(signals: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return (batch, channels, samples) as a channels-last image of height 1."""
    batch_size, channel_count, sample_count = signals.shape
    image = signals.new_empty((batch_size, 1, sample_count, channel_count), dtype=dtype).permute(0, 3, 1, 2)
    return image.copy_(signals.to(image.dtype)[:, :, None])  # converting while transposing is slower


def optimize_for_inference[Network: nn.Module](network: Network, compute: ComputeContext) -> Network:
    """Return a loaded built-in network with batch normalisation folded, channels-last and in `compute.dtype`.

    Not valid for arbitrary modules: folding assumes that a convolution's `forward` is linear in its weight.
    """
    for block in network.modules():
        if isinstance(block, nn.Sequential):
            for index in range(1, len(block)):
                previous, norm = block[index - 1], block[index]
                if isinstance(norm, nn.BatchNorm2d) and isinstance(previous, nn.Conv2d | nn.ConvTranspose2d):
                    block[index - 1] = fuse_conv_bn_eval(
                        previous, norm, isinstance(previous, nn.ConvTranspose2d)
                    )
                    block[index] = nn.Identity()
    return to_channels_last(network).to(compute.dtype)


def to_channels_last[Network: nn.Module](network: Network) -> Network:
    return network.to(memory_format=torch.channels_last)


def save_network(path: Path, network: nn.Module, metadata: dict[str, Any]) -> None:
    """Write the weights, and `metadata` such as fitted scales and the training history."""
    weights = {}
    for name, value in network.state_dict().items():
        if not isinstance(value, Tensor):
            raise UserError(f"{path}: state_dict entry {name!r} is a {type(value).__name__}, not a tensor")
        # safetensors rejects tensors that share memory. Loading keeps the sharing that the module sets up.
        weights[name] = value.cpu().clone(memory_format=torch.contiguous_format)
    path.write_bytes(safetensors.torch.save(weights, {"ictaflow": json.dumps(to_jsonable(metadata))}))


def load_network[Network: nn.Module](
    build: Callable[[], Network], path: Path, compute: ComputeContext
) -> Network:
    """Return the network that `build` makes, with the saved weights, frozen in eval mode on the device."""
    with torch.random.fork_rng(devices=[]):  # initialising weights must not advance the caller's generator
        network = build()
    network.load_state_dict(safetensors.torch.load_file(path))
    return network.to(compute.device).eval().requires_grad_(False)


History = list[dict[str, float]]


def _negate_validation_loss(history: History) -> float:
    return -history[-1]["validation_loss"]


class Lesson(NamedTuple):
    """The data, loss and validation of one training run."""

    # Yields the batches of one epoch.
    batches: Callable[[np.random.Generator], Iterable[Sequence[np.ndarray]]]
    loss: Callable[..., Tensor]  # takes one batch as tensors
    validate: Callable[[], dict[str, float]]  # must include `validation_loss`
    merit: Callable[[History], float] = _negate_validation_loss  # the epoch with the highest value is kept


def train(
    network: nn.Module,
    lesson: Lesson,
    settings: Training,
    compute: ComputeContext,
    seed: int,
    resume: Checkpoint | None = None,
) -> dict[str, Any]:
    """Leave `network` in eval mode with the best weights, and return `history` and `best_epoch`.

    Every epoch is seeded on its own, so a resumed run equals an uninterrupted one.
    """
    network.to(compute.device)
    can_fuse = all(parameter.is_floating_point() for parameter in network.parameters())
    optimiser = torch.optim.AdamW(
        network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay, fused=can_fuse
    )
    schedule = ReduceLROnPlateau(optimiser, patience=settings.plateau_patience or settings.epochs)
    components: dict[str, Any] = {"network": network, "optimiser": optimiser, "schedule": schedule}
    state: dict[str, Any] = {"history": [], "best_epoch": 0, "best_merit": -math.inf, "best_weights": None}
    if resume:
        state = _load_checkpoint(resume, components) or state
    history = state["history"]
    max_stale_epochs = settings.patience or settings.epochs
    while len(history) < settings.epochs and len(history) - state["best_epoch"] < max_stale_epochs:
        epoch = len(history) + 1
        with compute.activate():
            loss = _train_epoch(network, optimiser, lesson, compute, np.random.default_rng([seed, epoch]))
            network.eval()
            with torch.no_grad():
                metrics = {name: float(value) for name, value in lesson.validate().items()}
        metrics = {"training_loss": loss, **metrics}
        history.append({"epoch": epoch, **metrics})
        summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
        log.info("epoch %d of at most %d: %s", epoch, settings.epochs, summary)
        schedule.step(metrics["validation_loss"])
        merit = float(lesson.merit(history))
        if math.isfinite(metrics["validation_loss"]) and merit >= state["best_merit"]:
            state |= {
                "best_epoch": epoch,
                "best_merit": merit,
                "best_weights": copy.deepcopy(network.state_dict()),
            }
        if resume:
            _save_checkpoint(resume, state, components)
    if state["best_weights"] is None:
        raise UserError("no epoch had a finite validation loss; lower the learning_rate, or check the signal")
    network.eval().load_state_dict(state["best_weights"])
    return {"history": history, "best_epoch": state["best_epoch"]}


def _save_checkpoint(resume: Checkpoint, state: dict[str, Any], components: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch would report a full disk without the cause
    saved = {name: component.state_dict() for name, component in components.items()}
    torch.save({"stamp": resume.inputs_hash, "state": state, **saved}, content)
    with write_atomically(resume.path) as temporary:
        temporary.write_bytes(content.getbuffer())


def _load_checkpoint(resume: Checkpoint, components: dict[str, Any]) -> dict[str, Any] | None:
    """Load `components` from a checkpoint of the same settings and inputs, and return its state."""
    if not resume.path.exists():
        return None
    saved = torch.load(resume.path, map_location="cpu", weights_only=True)
    if saved["stamp"] != resume.inputs_hash:
        return None
    for name, component in components.items():
        component.load_state_dict(saved[name])
    log.info("resuming after epoch %d", len(saved["state"]["history"]))
    return saved["state"]


def _train_epoch(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    lesson: Lesson,
    compute: ComputeContext,
    rng: np.random.Generator,
) -> float:
    torch.manual_seed(int(rng.integers(2**31)))
    network.train()
    losses = []
    for batch in lesson.batches(rng):
        with compute.autocast():
            loss = lesson.loss(*tensors(batch, compute))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    if not losses:
        raise UserError("the training persons have too few usable windows; is the signal flat?")
    mean = float(torch.stack(losses).mean())
    if not math.isfinite(mean):
        raise UserError("training diverged; lower the learning_rate")
    return mean


def tensors(arrays: Sequence[np.ndarray], compute: ComputeContext) -> list[Tensor]:
    """Return `arrays` as tensors on the device."""
    return [torch.from_numpy(array).to(compute.device, non_blocking=True) for array in arrays]


def batch_rows(order: np.ndarray, size: int) -> list[np.ndarray]:
    """Split `order` into batches. A final single row joins the previous batch, for batch normalisation."""
    return np.split(order, range(size, len(order) - 1, size)) if len(order) > 1 else []
