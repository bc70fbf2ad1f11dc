"""Operators that users define: their schemas, their kernels, and the choice of a kernel for each node."""

from .kernels import KernelContext
from .registry import OperatorRegistry
from .schema import Edge, NodeInfo, Schema

__all__ = ["Edge", "KernelContext", "NodeInfo", "OperatorRegistry", "Schema"]
