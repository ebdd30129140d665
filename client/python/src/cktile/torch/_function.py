"""A module's forward pass as programs, one for each set of shapes."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import re
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch.utils import _pytree as pytree

from .._client import Client
from .._future import Future
from .._program import Program
from ._capture import Capture
from ._emit import Statics, device_type, emit, for_device
from ._graph import Graph, LoweringError
from ._staging import Loan, Staging
from ._weights import Weights

T = TypeVar("T")
MOST_PROGRAMS = 32  # of one model. Each holds its temporaries on the device
# A wait polls for so long, as PyTorch's does for its GPU. Sleeping adds about 0.3 ms to a call.
SPIN_SECONDS = 0.01
_PLAIN = int | float | str | torch.dtype | None


@dataclasses.dataclass
class Compiled(Generic[T]):
    program: Program
    statics: object
    detail: T


class Runtime:
    """What the modules of one model share."""

    def __init__(self, client: Client, weights: Weights) -> None:
        self.client, self._weights, self.statics = client, weights, Statics()
        self._programs: collections.OrderedDict[Hashable, Compiled[Any]] = collections.OrderedDict()
        self._lock = threading.Lock()
        info = client.info()
        self._spin = SPIN_SECONDS if info.gpu else 0  # a daemon on the CPU wants the processor itself
        self.staging = Staging(client, info.address)

    def finish(self, future: Future[Any]) -> Any:
        result = future._block(self._spin)
        if future._succeed(None).bad_indices:
            raise IndexError(
                "an index is out of range in the model, such as a token id or a position, "
                "or an integer has outgrown the 32 bits that it has on the device"
            )
        return result

    def weights_of(self, path: str) -> Weights:
        """By their names within the module at that path."""
        prefix = path and path + "."
        return {
            name.removeprefix(prefix): it for name, it in self._weights.items() if name.startswith(prefix)
        }

    def compiled(self, key: Hashable, make: Callable[[], Compiled[T]]) -> Compiled[T]:
        with self._lock:
            if key not in self._programs:
                with _EXPORTING, torch.inference_mode(False):
                    self._programs[key] = make()
                if len(self._programs) > MOST_PROGRAMS:
                    self._programs.popitem(last=False)
            self._programs.move_to_end(key)
            return self._programs[key]


_EXPORTING = threading.Lock()  # torch.export keeps its state in globals


class _Form:
    """Arguments or results without their tensors."""

    def note(self, value: Any) -> list[torch.Tensor]:
        found, self.structure = pytree.tree_flatten(value)
        for leaf in found:
            if not isinstance(leaf, torch.Tensor | _PLAIN):
                raise LoweringError(
                    f"a program takes and gives tensors and numbers, not a {type(leaf).__name__}"
                )
        self.leaves = [... if isinstance(leaf, torch.Tensor) else leaf for leaf in found]
        return [leaf for leaf in found if isinstance(leaf, torch.Tensor)]

    def names(self) -> list[str]:
        """Of the tensors: the keys on the way to each, joined by dots."""
        found, _ = pytree.tree_flatten_with_path(self.filled([torch.empty(0)] * len(self.leaves)))
        paths = (pytree.keystr(path) for path, leaf in found if isinstance(leaf, torch.Tensor))
        return [".".join(re.findall(r"\w+", each)) for each in paths]

    def filled(self, tensors: Sequence[Any]) -> Any:
        given = iter(tensors)
        return pytree.tree_unflatten([next(given) if it is ... else it for it in self.leaves], self.structure)


def _signature(value: Any, tensors: list[torch.Tensor]) -> Hashable:
    """What tells calls apart. It adds the tensors in pytree's order, and is several times as quick."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return value.dtype, value.shape
    if type(value) in (tuple, list):
        return type(value), *[_signature(each, tensors) for each in value]
    if type(value) is dict:
        return dict, *[(key, _signature(each, tensors)) for key, each in value.items()]
    if isinstance(value, _PLAIN):
        return repr(value)
    found = (form := _Form()).note(value)
    return form.structure, repr(form.leaves), _signature(found, tensors)


class _Flat(torch.nn.Module):
    """Takes and gives tensors alone. The form of the result is noted while it is traced."""

    def __init__(self, model: torch.nn.Module, given: _Form) -> None:
        super().__init__()
        self.model, self.given, self.result = model, given, _Form()

    def forward(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = self.given.filled(tensors)
        return self.result.note(self.model(*args, **kwargs))


def _distinct(names: Sequence[str], word: str, taken: Collection[str] = ()) -> list[str]:
    """Of parameters. Where the names will not do, they are numbered."""
    if len(set(names)) == len(names) and all(name[:1].isalpha() and name not in taken for name in names):
        return list(names)
    return [f"{word}.{i}" for i in range(len(names))] if len(names) != 1 or word in taken else [word]


class Function:
    def __init__(self, runtime: Runtime, module: torch.nn.Module, path: str) -> None:
        self._runtime, self._module, self._path = runtime, module, path
        self._captures = collections.defaultdict[Hashable, list[tuple[Capture, _Form]]](list)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled, tensors = self.compile(args, kwargs)
        types, result = compiled.detail
        made = zip(compiled.program.parameters[len(tensors) :], types, strict=True)
        with Loan(self._runtime.staging) as loan:
            inputs = [loan.input(for_device(each.cpu())) for each in tensors]
            outputs: Any = {each.name: loan.output(each.shape, device_type(dtype)) for each, dtype in made}
            self._runtime.finish(compiled.program.submit(*inputs, **outputs))
            return result.filled([loan.result(*each) for each in zip(outputs.values(), types, strict=True)])

    def compile(self, args: Any, kwargs: Any) -> tuple[Compiled[Any], list[torch.Tensor]]:
        tensors: list[torch.Tensor] = []
        signature = _signature((args, kwargs), tensors)
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
            raise LoweringError("an input requires a gradient, but a program has no backward pass: detach it")

        def make() -> Compiled[Any]:
            (given := _Form()).note((args, kwargs))
            known = self._captures[
                given.structure, repr(given.leaves), *((it.dtype, it.ndim) for it in tensors)
            ]
            shapes = tuple(each.shape for each in tensors)
            if not (found := next((each for each in known if each[0].serves(shapes)), None)):
                flat = _Flat(self._module, given)
                examples = [torch.zeros(each.shape, dtype=each.dtype) for each in tensors]
                known.append(found := (Capture(flat, examples), flat.result))
            return self._lower(*found, dict(zip(self._input_names(given), tensors, strict=True)))

        return self._runtime.compiled((self, signature), make), tensors

    def _input_names(self, given: _Form) -> list[str]:
        """Those of `given` begin with 0 and an argument's number, or with 1 and its name."""
        parameters = inspect.signature(self._module.forward).parameters.values()
        named = {str(i): each.name for i, each in enumerate(parameters) if each.kind < each.VAR_POSITIONAL}
        paths = (each.split(".")[1:] for each in given.names())
        return _distinct([".".join((named.get(first, first), *rest)) for first, *rest in paths], "input")

    def _lower(self, capture: Capture, result: _Form, tensors: dict[str, torch.Tensor]) -> Compiled[Any]:
        graph, runtime = Graph(), self._runtime
        inputs = [graph.add("input", it.shape, it.dtype, {"name": name}) for name, it in tensors.items()]
        results = [graph.tensor(it) for it in capture.lower(graph, runtime.weights_of(self._path), inputs)]
        outputs = dict(zip(_distinct(result.names(), "output", tensors), results, strict=True))
        program, statics = emit(runtime.client, graph, outputs, runtime.statics)
        return Compiled(program, statics, ([each.dtype for each in results], result))
