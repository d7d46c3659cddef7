"""Making a step of many small operations cheap: CUDA graphs on a GPU, and `torch.compile` on a CPU.

Such a step is a function of tensors of fixed shapes, which never waits for the host. It is written once, and
runs as it stands wherever neither applies.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Generator, Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

T = TypeVar("T")
WARM_UPS = 2  # the first call fills caches and optimisers' states, and the second is watched for host trips


class Recording(NamedTuple):
    """A step's operations. `replay` runs them on whatever its `inputs` hold, and overwrites its `outputs`."""

    replay: Callable[[], None]
    inputs: list[Tensor]
    outputs: Any


class Captured(Generic[T]):
    """Calls a step and, on a GPU, soon replays it as a CUDA graph for each shape of its arguments.

    Nothing is compiled, so a new causal graph costs only a new capture. A step that is seen to wait for the
    host, as a user's own function may, goes on running as it is.

    Args:
        step: It may read and change the tensors that it closes over, but only in place.
        generator: The source of its randomness, on its device.
        enabled: If false, `step` is only ever called.
        optimizer: One that the step uses.
    """

    def __init__(
        self, step: Callable[..., T], generator: Generator, enabled: bool, optimizer: Optimizer | None = None
    ) -> None:
        self.step, self.generator, self.groups = step, generator, optimizer.param_groups if optimizer else []
        self.enabled = enabled and has_graphs(generator.device)
        self.calls, self.recordings = Counter[Hashable](), dict[Hashable, Recording | None]()

    def __call__(self, *arguments: Any) -> T:
        """The step's result. Any of the `arguments` that is no tensor is part of their shape."""
        if not self.enabled:
            return self.step(*arguments)
        leaves = tree_leaves(arguments)
        shape = tuple((own.shape, own.dtype) if isinstance(own, Tensor) else own for own in leaves)
        self.calls[shape] += 1
        if self.calls[shape] == WARM_UPS:
            result, waited = watch(lambda: self.step(*arguments), self.generator.device)
            self.recordings |= {shape: None} if waited else {}
            return result
        if self.calls[shape] > WARM_UPS and shape not in self.recordings:
            self.recordings[shape] = self._record(tree_map_only(Tensor, Tensor.clone, arguments))
        if (recording := self.recordings.get(shape)) is None:
            return self.step(*arguments)
        for held, given in zip(recording.inputs, _tensors(leaves), strict=True):
            held.copy_(given)
        recording.replay()
        return tree_map_only(Tensor, Tensor.clone, recording.outputs)

    def _record(self, arguments: Sequence[Any]) -> Recording:
        # A fused optimiser computes the same either way, but warns if it is capturable and not captured.
        for group in self.groups:
            group["capturable"] = True
        replay, outputs = capture(lambda: self.step(*arguments), self.generator)
        for group in self.groups:
            group["capturable"] = False
        return Recording(replay, _tensors(tree_leaves(arguments)), outputs)


def has_graphs(device: torch.device) -> bool:
    """Whether steps can be captured on `device`."""
    return device.type == "cuda"


def watch(step: Callable[[], T], device: torch.device) -> tuple[T, bool]:
    """Run `step` on a side stream of `device`, as a capture needs. Returns its result, and if it waited."""
    stream, mode = torch.cuda.Stream(device), torch.cuda.get_sync_debug_mode()
    torch.cuda.synchronize(device)
    with torch.cuda.stream(stream), warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = step()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    torch.cuda.synchronize(device)
    return result, any("called a synchronizing" in str(warning.message) for warning in heard)


def capture(step: Callable[[], T], generator: Generator) -> tuple[Callable[[], None], T]:
    """Record `step`, which draws from `generator`, without running it. Returns its replay and its outputs."""
    with torch.cuda.device(generator.device), torch.inference_mode(False):
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        graph.register_generator_state(generator)
    # Other threads, such as that which watches over the ranks, may go on using the device.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = step()
    return graph.replay, outputs


class FusedLoss:
    """Back-propagates a `loss`, which is compiled for one shape if `fuses` and there is a compiler."""

    def __init__(self, loss: Callable[..., Tensor], fuses: bool) -> None:
        self.plain = self.loss = loss
        if fuses:
            # Torch allows each code object only a few shapes, and one process may train many agents.
            own = FunctionType(loss.__code__.replace(), loss.__globals__)
            self.loss = torch.compile(own, fullgraph=True, dynamic=False, options={"compile_threads": 1})

    def backward(self, *arguments: Any) -> None:
        """Add the gradient of the loss at these `arguments` to that of its weights."""
        try:
            self.loss(*arguments).backward()
        except RuntimeError as error:
            if self.loss is self.plain:
                raise
            warnings.warn(f"training goes on unfused: {str(error).splitlines()[0]}", stacklevel=1)
            self.loss = self.plain
            self.backward(*arguments)


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
