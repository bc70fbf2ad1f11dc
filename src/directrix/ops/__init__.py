"""Operators, each written once in the primitives of `ir`. Front ends translate onto these."""
