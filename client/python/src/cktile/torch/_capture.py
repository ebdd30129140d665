"""Exports a module once for many shapes, and lowers the exported graph for one."""

from __future__ import annotations

import operator
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from ._graph import Graph, LoweringError, Ref
from ._rules import RULES
from ._rules.products import joined_linear

_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}  # where each has its body
_HARMLESSLY_SEEDED = ("dropout", "feature_dropout", "alpha_dropout", "scaled_dot_product_attention")
_TAKE_DTYPE = ("sum", "mean")
_ITEMS, _RANGE_CHECKS = ("item", "_local_scalar_dense"), ("_assert_scalar", "sym_constrain_range")


def _name(target: Any) -> str:
    """Of its rule. An operation in place has that of the one which makes a new tensor."""
    name = str(target.__name__).split(".")[0]
    return (
        name[:-1]
        if _writes(target) and not name.endswith("__")
        else name.replace("__i", "__", 1)
        if _writes(target)
        else name
    )


def _writes(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and bool(target._schema.is_mutable)


def _is_alias(node: torch.fx.Node) -> bool:
    target = node.target
    if target is operator.getitem:
        return _is_alias(node.all_input_nodes[0])
    if not isinstance(target, torch._ops.OpOverload):
        return True
    return _name(target).endswith("dropout") or any(
        each.alias_info and not _writes(target) for each in target._schema.returns
    )


def _is_plain(node: torch.fx.Node) -> bool:
    """Whether it can be lowered as it stands. A write in place can, if no view or input sees it."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return True
    if _writes(node.target):
        written = node.all_input_nodes[0]
        fresh = not _is_alias(written) and not any(
            _is_alias(each) for each in written.users if each is not node
        )
        return _name(node.target) in RULES and (fresh or _name(node.target) == "detach")
    return True


def _calls(module: GraphModule) -> Iterator[torch.fx.Node]:
    for each in module.modules():
        yield from (node for node in each.graph.nodes if node.op == "call_function")  # type: ignore[union-attr]


def _lacking(module: GraphModule) -> Iterator[Any]:
    """The operations that cannot be lowered. One on constants needs no rule, since PyTorch computes it."""
    on_device = {node for node in module.graph.nodes if node.op == "placeholder"}
    for node in _calls(module):
        sized = not isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
        if not sized and any(each in on_device or each.op == "placeholder" for each in node.all_input_nodes):
            on_device.add(node)
        known = not isinstance(node.target, torch._ops.OpOverload) or _name(node.target) in RULES
        if not _is_plain(node) or (node in on_device and not known):
            yield node.target


def _decomposed(exported: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """First into core ATen, then whatever is still lacking into its reference."""
    kept = RULES.keys() - {"batch_norm"}  # which may write, and so cannot stay in a functional graph
    table = {op: how for op, how in torch.export.default_decompositions().items() if _name(op) not in kept}
    if not any(_lacking(exported.graph_module)):
        return exported
    exported = exported.run_decompositions(table)
    while more := (set(_lacking(exported.graph_module)) & decomposition_table.keys()) - table.keys():
        table |= {op: decomposition_table[op] for op in more}
        exported = exported.run_decompositions(table)
    return exported


def _drop_unused_items(module: GraphModule) -> None:
    """A number that is read from a tensor cannot be lowered. Often only the checks of its range use it."""
    from_items: set[torch.fx.Node] = set()
    for node in list(module.graph.nodes):
        name = _name(node.target) if node.op == "call_function" else ""
        if name in _ITEMS or from_items.intersection(node.all_input_nodes):
            from_items.add(node)
        if node in from_items and name.startswith(_RANGE_CHECKS):
            module.graph.erase_node(node)
    if from_items:
        module.graph.eliminate_dead_code()


def _innermost(modules: Iterable[tuple[str, str]]) -> str:
    """Names the last of these paths and classes, as the user's model knows it."""
    path, kind = [("", ""), *modules][-1]
    path, kind = path.removeprefix("model").lstrip("."), str(kind).rsplit(".")[-1]
    return (path or "the model") + (f" ({kind})" if kind else "")


def _origin(node: torch.fx.Node) -> str:
    return f"{node.target} in {_innermost(node.meta.get('nn_module_stack', {}).values())}"


def _refusal(module: torch.nn.Module, error: Exception) -> LoweringError:
    """Of an error in tracing, with the module that was running."""
    inside = {id(each): (path, type(each).__name__) for path, each in module.named_modules() if path}
    running = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__))
    place = _innermost(inside[each] for each in running if each in inside)
    if isinstance(error, LoweringError):
        return LoweringError(f"cannot lower {place}: {error}")
    first_line = str(error).strip().partition("\n")[0]
    return LoweringError(f"torch.export cannot capture {place}: {first_line or type(error).__name__}")


def _open_dims(x: torch.Tensor) -> list[int]:
    """An image's sides are fixed: as symbols, they take models that cut it into windows minutes to trace."""
    dims = range(x.ndim - 2 if x.ndim >= 4 else x.ndim)
    return [dim for dim in dims if x.shape[dim] > 1]


class Capture:
    """One exported graph. The module has the user's as `model`, and returns a list."""

    def __init__(self, module: torch.nn.Module, inputs: Sequence[torch.Tensor]) -> None:
        shapes = tuple(dict.fromkeys(_open_dims(x), torch.export.Dim.AUTO) for x in inputs)
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                exported = torch.export.export(
                    module, (tuple(inputs),), dynamic_shapes=(shapes,), strict=False
                )
                exported = _decomposed(exported)
        except Exception as error:
            raise _refusal(module, error) from error
        for spec in exported.graph_signature.output_specs:
            if spec.kind != OutputKind.USER_OUTPUT:
                raise LoweringError(
                    f"the model writes to {spec.target}, and a program cannot write to the host"
                )
        self._module, self._specs = exported.graph_module, exported.graph_signature.input_specs
        _drop_unused_items(self._module)
        self._held = exported.state_dict | exported.constants
        placeholders = zip(self._module.graph.find_nodes(op="placeholder"), self._specs, strict=True)
        self._sizes = [
            node.meta["val"].shape for node, spec in placeholders if spec.kind == InputKind.USER_INPUT
        ]
        self._example = [tuple(x.shape) for x in inputs]

    def serves(self, shapes: Sequence[Sequence[int]]) -> bool:
        """Whether the model would take the same path for these shapes."""
        if list(map(tuple, shapes)) == self._example:
            return True
        pairs = [
            pair
            for sizes, shape in zip(self._sizes, shapes, strict=True)
            for pair in zip(sizes, shape, strict=True)
        ]
        symbolic = [(size.node, length) for size, length in pairs if not isinstance(size, int)]
        if not symbolic or any(size != length for size, length in pairs if isinstance(size, int)):
            return False
        world = symbolic[0][0].shape_env
        values = {node.expr: length for node, length in symbolic if node.expr.is_Symbol}
        return (
            all(length > 1 and node.expr.xreplace(values) == length for node, length in symbolic)
            and all(length in world.var_to_range[symbol] for symbol, length in values.items())
            and all(world.replace(guard.expr).xreplace(values) == True for guard in world.guards)
        )

    def lower(
        self, graph: Graph, weights: Mapping[str, Callable[[Graph], Ref]], inputs: Sequence[Any]
    ) -> list[Any]:
        """Each result is a Ref, or a constant."""
        given, values = iter(inputs), []
        for spec in self._specs:
            if spec.kind == InputKind.USER_INPUT:
                values.append(next(given))
            else:
                name = str(spec.target)
                weight = weights.get(name.removeprefix("model."))
                values.append(weight(graph) if weight else self._held[name])
        with torch.no_grad():
            return list(_run(graph, self._module, values))


def _run(graph: Graph, module: GraphModule, inputs: Sequence[Any]) -> Any:
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in module.graph.nodes:
        if node.op == "output":
            return torch.fx.node.map_arg(node.args[0], values.__getitem__)
        if node.op == "get_attr":
            values[node] = operator.attrgetter(node.target)(module)
        elif node.op == "call_function":
            try:
                values[node] = _call(graph, node, values)
            except LoweringError as error:
                told = str(error).startswith("cannot lower")
                raise LoweringError(
                    str(error) if told else f"cannot lower {_origin(node)}: {error}"
                ) from None
    raise AssertionError("a graph ends in its output")


def _has_ref(value: Any) -> bool:
    return isinstance(value, Ref) or (isinstance(value, list | tuple) and any(map(_has_ref, value)))


def _call(graph: Graph, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
    target: Any = node.target
    args: Any = torch.fx.node.map_arg(node.args, values.__getitem__)
    kwargs = torch.fx.node.map_arg(node.kwargs, values.__getitem__)
    name = _name(target)
    if name in _WRAPPERS:
        if name == "wrap_with_autocast" and args[2]:
            raise LoweringError("autocast is not followed: convert the model to the type that you want")
        return _run(graph, args[_WRAPPERS[name]], args[_WRAPPERS[name] + 1 :])
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()) and name not in _HARMLESSLY_SEEDED:
        raise LoweringError("it is random, and a program would draw the same numbers each time")
    on_device = _has_ref([args, list(kwargs.values())]) or getattr(target, "namespace", "") == "cktile"
    if target is operator.getitem or not (on_device or name.endswith("dropout")):
        return target(*([args[0].clone(), *args[1:]] if _writes(target) else args), **kwargs)
    if name not in RULES:
        raise LoweringError("cktile has no operation for it")
    graph.origin = _origin(node)
    results = pytree.tree_leaves(node.meta.get("val"))
    dtype = getattr(results[0], "dtype", None) if results else None
    if dtype and name == "linear" and (layers := _layers_on_one_input(node, values)):
        return joined_linear(graph, dtype, args[0], (args[1], (*args[2:], None)[0]), layers)
    options = {key: value for key, value in kwargs.items() if key != "dtype" or name in _TAKE_DTYPE}
    return RULES[name](graph, dtype, *args, **options)


def _layers_on_one_input(node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> list[tuple[Ref, Any]]:
    """The weights and biases of this linear layer and its siblings, or none if its own are not plain weights."""
    layers: dict[torch.fx.Node, Any] = {}
    for each in node.all_input_nodes[0].users:
        if each.target is node.target and each.args[0] is node.args[0] and not each.kwargs:
            terms = [values.get(it) for it in each.args[1:] if isinstance(it, torch.fx.Node)]
            if all(isinstance(it, Ref) and it.node.op == "weight" for it in terms) and terms[0].ndim == 2:  # type: ignore[union-attr]
                layers[each] = (*terms, None)[:2]
    on_device = isinstance(values[node.all_input_nodes[0]], Ref)
    return list(layers.values()) if node in layers and on_device else []
