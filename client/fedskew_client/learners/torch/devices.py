"""Where a client computes."""

import torch

from fedskew_common.base.errors import InputError


def choose_device(wish: str = "auto") -> torch.device:
    """`auto` takes CUDA where there is one. A device asked for by name is never replaced."""
    if wish == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(wish)
        torch.ones(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0][:160]
        raise InputError(
            f"The device {wish!r} cannot be used: {cause}. Check its driver and that this build of"
            " torch supports it, or pass --device cpu."
        ) from error
    return device


def device_for_worker(wish: str, number: int) -> str:
    """Tries no device, which would leave a context on the first GPU."""
    gpus = torch.cuda.device_count() if wish in ("auto", "cuda") else 0
    return f"cuda:{number % gpus}" if gpus > 1 else wish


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
