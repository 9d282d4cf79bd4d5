"""What stands in for a GPU. Each accepts only the calls that PyTorch's own signatures allow."""

from contextlib import contextmanager, nullcontext
from unittest.mock import create_autospec

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tritemp.pipeline.core.compute.hardware import Hardware

aten = torch.ops.aten
WAITS = {aten._local_scalar_dense.default, aten.nonzero.default, aten.lift_fresh.default}
"""A GPU would have to finish its work for these, or copy a value from the host."""


def stand_in(monkeypatch, name, behaviour=None):
    monkeypatch.setattr(torch.cuda, name, create_autospec(getattr(torch.cuda, name), side_effect=behaviour))


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the same operations on the same memory, and runs none of the Python around them."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        if operation in WAITS:
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        results = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, tree_leaves(results)))
        return results

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, args, kwargs, places in self.operations:
            for place, result in zip(places, tree_leaves(operation(*args, **kwargs))):
                if isinstance(place, torch.Tensor) and place.data_ptr() != result.data_ptr():
                    place.data.copy_(result)


def replay_on_the_cpu(monkeypatch):
    """The product takes the CPU for a GPU, and `Graph` for a CUDA graph."""
    monkeypatch.setattr(Hardware, "is_gpu", True)
    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "default_generators", [create_autospec(torch.Generator, instance=True)])
    for name in "Stream", "current_stream", "graph_pool_handle", "synchronize", "set_sync_debug_mode":
        stand_in(monkeypatch, name)
    stand_in(monkeypatch, "stream", lambda _: nullcontext())
    stand_in(monkeypatch, "graph", lambda graph, *_, **__: graph)
    stand_in(monkeypatch, "current_device", lambda: 0)
    stand_in(monkeypatch, "get_device_name", lambda *_: "stand-in")


class _Values(torch.overrides.TorchFunctionMode):
    """Makes up values for fake tensors once they are on the host, and refuses to read those that are not."""

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function is torch.Tensor.numpy:
            assert args[0].device.type == "cpu"
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                return torch.full(args[0].shape, 0.3, dtype=args[0].dtype).numpy()
        return function(*args, **(kwargs or {}))


@contextmanager
def fake_gpu(monkeypatch):
    """Fake tensors have a device, a type and a shape, but no values. They follow CUDA's rules without a GPU."""
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    stand_in(monkeypatch, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr("tritemp.pipeline.core.compute.transfer._upload_stream", lambda _: None)
    stand_in(monkeypatch, "current_stream")
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)
    stand_in(monkeypatch, "set_device")
    stand_in(monkeypatch, "stream", lambda _: nullcontext())
    stand_in(monkeypatch, "get_device_name", lambda *_: "stand-in")
    with FakeTensorMode(allow_non_fake_inputs=True), _Values():
        yield torch.device("cuda", 0)


def move_to_fake_gpu(module, device):
    """`Module.to` would swap the tensors in place, which real and fake ones cannot do."""
    for part in module.modules():
        for tensors in part._parameters, part._buffers:
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = torch.empty_like(tensor, device=device)
    return module
