"""Where users register operator sets and kernels."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...ir.errors import Error
from ..graphs import Node, standard_domain
from ..registry import Chooser, F
from ..schemas import find_schema
from .kernels import Kernel
from .nodes import CustomNode
from .schema import Constraints, Inferrer, Schema, allowed_types


class _OperatorSet(NamedTuple):
    domain: str
    version: int
    baseline: int
    schemas: tuple[Schema, ...]


class OperatorRegistry:
    """Custom operators, for `directrix.load(..., operators=registry)`. Of two alike, the later registration wins.

    The three decorators share their options. A kernel serves nodes from version `since` of the domain on, whose
    labels are bound to the `types` listed. `infer_shapes` replaces the schema's.
    """

    def __init__(self) -> None:
        # Tuples, so that a shallow copy is a snapshot.
        self._sets: tuple[_OperatorSet, ...] = ()
        self._kernels: tuple[Kernel, ...] = ()

    def __copy__(self) -> OperatorRegistry:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> bytes:
        import cloudpickle  # Kernels and inferrers are often lambdas or closures, which pickle refuses.

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def add_operator_set(self, domain: str, version: int, schemas: Iterable[Schema], baseline: int = 0) -> None:
        """`schemas` are those of every operator that changed after version `baseline`, up to `version`."""
        added = _OperatorSet(standard_domain(domain), version, baseline, tuple(schemas))
        if not 0 <= baseline <= version:
            raise Error(f"the baseline of version {version} of {domain!r} cannot be {baseline}")
        for schema in added.schemas:
            if not 1 <= schema.last_changed <= version:
                raise Error(
                    f"{schema.name} is in version {version}, so it cannot have changed in {schema.last_changed}"
                )
        self._sets = (added, *self._sets)

    def kernel(
        self,
        domain: str,
        name: str,
        *,
        device: str = "cpu",
        since: int | None = None,
        types: Constraints | None = None,
        infer_shapes: Inferrer | None = None,
    ) -> Callable[[F], F]:
        """Registers `function(*inputs, **attributes)` on arrays. It may ask for a `KernelContext` as `context`."""
        return self._registrar(domain, name, device, since, types, infer_shapes=infer_shapes)

    def factory(
        self,
        domain: str,
        name: str,
        *,
        device: str = "cpu",
        since: int | None = None,
        types: Constraints | None = None,
        infer_shapes: Inferrer | None = None,
        dynamic_shapes: bool = False,
    ) -> Callable[[F], F]:
        """Registers a function or class that takes a `NodeInfo`, and makes that node's kernel.

        It is called again for other input shapes, unless with `dynamic_shapes` it does without knowing them.
        """
        options = {"infer_shapes": infer_shapes, "is_factory": True, "has_dynamic_shapes": dynamic_shapes}
        return self._registrar(domain, name, device, since, types, **options)

    def tensor_kernel(
        self, domain: str, name: str, *, since: int | None = None, types: Constraints | None = None
    ) -> Callable[[F], F]:
        """Registers a function written with `directrix.tensor`. It is compiled and fused, for every device."""
        return self._registrar(domain, name, None, since, types, is_traced=True)

    def _registrar(
        self, domain: str, name: str, device: str | None, since: int | None, types: Constraints | None, **options: Any
    ) -> Callable[[F], F]:
        if device not in ("cpu", "cuda") and not options.get("is_traced"):
            raise Error(f"a kernel's device is 'cpu' or 'cuda', not {device!r}")
        allowed = allowed_types(types)

        def register(function: F) -> F:
            self._kernels = (
                Kernel(standard_domain(domain), name, function, device, since, allowed, **options),
                *self._kernels,
            )
            return function

        return register

    def _schema(self, domain: str, name: str, version: int) -> Schema | None:
        covering = [each for each in self._sets if each.domain == domain and version <= each.version]
        listed = [schema for each in covering for schema in each.schemas if schema.name == name]
        if known := [schema for schema in listed if schema.last_changed <= version]:
            return max(known, key=lambda schema: schema.last_changed)
        baselines = [each.baseline for each in covering if each.baseline < version]
        return self._schema(domain, name, min(baselines)) if baselines else None

    def operator_for(self, node: Node) -> Chooser | None:
        """What chooses among this registry's kernels for `node`, if it has any."""
        domain, version = node.domain, node.opset
        kernels = [kernel for kernel in self._kernels if (kernel.domain, kernel.name) == (domain, node.kind)]
        if not kernels:
            return None
        if schema := self._schema(domain, node.kind, version):
            schema.check(node.proto)
        elif standard := find_schema(node.kind, domain, version):
            schema = Schema.of_standard(standard)
        elif any(each.name == node.kind for entry in self._sets if entry.domain == domain for each in entry.schemas):
            raise Error(f"no operator set that is registered defines it in version {version} of {domain!r}")
        # A change of schema retires the kernels that were written for an earlier one.
        oldest = schema.last_changed if schema else 0
        current = [kernel for kernel in kernels if kernel.since is None or oldest <= kernel.since <= version]
        if not current and not node.is_built_in:
            raise Error(f"none of its kernels is for version {version} of {domain!r}")
        return CustomNode(node, schema, current) if current else None
