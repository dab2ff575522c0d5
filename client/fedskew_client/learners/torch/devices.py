"""Where a client computes."""

import logging

import torch

from fedskew_common.base.errors import InputError

log = logging.getLogger(__name__)


def choose_device(wish: str = "auto") -> torch.device:
    """`auto` takes a GPU that works, if there is one. One asked for by name is never replaced."""
    if wish == "auto":
        return torch.device(_or_cpu("cuda") if torch.cuda.is_available() else "cpu")
    if fault := _fault_of(wish):
        raise InputError(
            f"The device {wish!r} cannot be used: {fault}. Check its driver and that this build of"
            " torch supports it, or pass --device cpu."
        )
    return torch.device(wish)


def device_for_worker(wish: str, number: int) -> str:
    """Tries only the worker's own GPU, as trying one leaves a context on it."""
    # torch counts GPUs even where their driver is too old for it.
    usable = wish in ("auto", "cuda") and torch.cuda.is_available()
    if not usable or (gpus := torch.cuda.device_count()) < 2:
        return wish
    own = f"cuda:{number % gpus}"
    return _or_cpu(own) if wish == "auto" else own


def _or_cpu(gpu: str) -> str:
    if fault := _fault_of(gpu):
        log.warning("Using the CPU, as this build of torch cannot use %s: %s", gpu, fault)
        return "cpu"
    return gpu


def _fault_of(device: str) -> str | None:
    """Runs a kernel, since torch calls a GPU available even if it has none for it."""
    try:
        torch.ones(1, device=torch.device(device)).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        return (str(error).strip() or type(error).__name__).splitlines()[0][:160]
    return None


def describe_device(device: torch.device) -> str:
    return (
        f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    )


def sent_to(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def seed_torch(seed: int, device: torch.device | None = None) -> None:
    """torch.manual_seed takes a millisecond, as it notes a traceback for each absent device."""
    if device is None or device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def make_repeatable(threads: int = 1) -> None:
    """Call in the thread that trains. Results depend on the thread count."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.deterministic = True
