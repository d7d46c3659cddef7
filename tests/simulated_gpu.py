"""A second device on the CPU, with a GPU's rules, so that the GPU path is exercised on every machine.

Its tensors cannot be mixed with the host's or read by NumPy, and every wait for them is counted. Its graphs
replay the recorded operations on the recorded memory, as CUDA's do. It says nothing of CUDA's own kernels.
"""

import sys
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from grader.core import fusion

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "unique", "bincount"}
UPLOADS = {"tensor", "as_tensor", "new_tensor"}
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
HostGenerator = torch.Generator


class Generator(HostGenerator):
    def __new__(cls, device=HOST):
        return super().__new__(cls)

    def __init__(self, device=HOST):
        self.place = torch.device(device)

    device = property(lambda self: self.place)


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def is_far(tensor):
    return hasattr(tensor.untyped_storage(), "far")


class Device(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        given = tensors_in(args, kwargs)
        far = any(map(is_far, given))
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu", "is_cuda"):
            return {"device": DEVICE if far else HOST, "is_cpu": not far, "is_cuda": far}[
                function.__self__.__name__
            ]
        if name in ("to", "cpu") or (
            name in UPLOADS and args and isinstance(args[name == "new_tensor"], Tensor)
        ):
            return self.move(function, args, kwargs)
        assert not (far and name in ("numpy", "__array__")), "NumPy cannot read the device"
        near = [tensor for tensor in given if not is_far(tensor) and tensor.dim()]
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert is_far(args[0]) or not any(map(is_far, tensors_in(indices))), "the index is on the device"
            masks = any(index.dtype == torch.bool for index in tensors_in(indices))
            self.waits += [name] * (
                far and bool(near or masks or any(isinstance(i, list | np.ndarray) for i in indices))
            )
        elif far and near:
            assert name in MAY_MIX, f"{name} mixes the host and the device"
            self.waits += [name] * (name == "copy_")
        if kwargs.get("device") is not None:
            far = torch.device(kwargs["device"]) == DEVICE
        if kwargs.get("generator") is not None:
            assert (kwargs["generator"].device == DEVICE) == far, f"{name} has the wrong device's generator"
        self.waits += [name] * (far and name in WAITS | UPLOADS)
        result = function(*args, **kwargs)
        for tensor in tensors_in(result) if far and name not in MAY_MIX else ():
            tensor.untyped_storage().far = True
        return result

    def move(self, function, args, kwargs):
        source, *rest = args if function.__name__ != "new_tensor" else args[::-1]
        places = [own for own in (*rest, *kwargs.values()) if isinstance(own, Tensor | torch.device | str)]
        far = function.__name__ != "cpu" and is_far(source)
        for place in places:
            far = is_far(place) if isinstance(place, Tensor) else torch.device(place) == DEVICE
        self.waits += [function.__name__] * (far != is_far(source) and not kwargs.get("non_blocking"))
        kwargs = {key: HOST if key == "device" else value for key, value in kwargs.items()}
        result = function(*(HOST if isinstance(own, torch.device) else own for own in args), **kwargs)
        result = result.clone() if far != is_far(source) else result
        if far:
            result.untyped_storage().far = True
        return result


class Graph(TorchDispatchMode):
    """Recording runs the step too, so that stands for the first replay."""

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten" and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((operation, *given, [own.detach() for own in tensors_in(result)]))
        return result

    def replay(self):
        self.replays += 1
        with torch.inference_mode(), torch._C.DisableTorchFunction():
            for operation, args, kwargs, results in self.operations if self.replays > 1 else ():
                for old, new in zip(results, tensors_in(operation(*args, **kwargs)), strict=True):
                    if old.data_ptr() != new.data_ptr():
                        old.copy_(new)


@contextmanager
def simulated_gpu(replays=True):
    """Yields the replays of each captured step, by its name, and the calls by which any step waited."""
    device, graphs, waited = Device(), {}, set()

    def name_of(step):
        own = next(
            c.cell_contents for c in step.__closure__ if isinstance(c.cell_contents, fusion.Captured)
        ).step
        return getattr(own, "func", own).__qualname__

    def watch(step, _):
        device.waits.clear()
        result = step()
        waited.update((name_of(step), call) for call in device.waits)
        return result, bool(device.waits) or not replays

    def capture(step, _):
        with Graph() as graph:
            outputs = step()
        graphs.setdefault(name_of(step), []).append(graph)
        return graph.replay, outputs

    with pytest.MonkeyPatch.context() as patch, device:
        patch.setattr(fusion, "has_graphs", DEVICE.__eq__)
        patch.setattr(fusion, "watch", watch)
        patch.setattr(fusion, "capture", capture)
        for name, module in list(sys.modules.items()):
            if name.startswith("grader.") and vars(module).get("Generator") is HostGenerator:
                patch.setattr(module, "Generator", Generator)
        yield graphs, waited
