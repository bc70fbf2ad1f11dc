"""Models on the Hugging Face hub."""

from __future__ import annotations

from pathlib import Path

from ..ir.errors import Error


def download(address: str) -> Path:
    """The local copy of `hf://owner/repo[@revision]/file`."""
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise Error(f"{address!r} is not of the form hf://owner/repo/file")
    try:
        import huggingface_hub
    except ImportError:
        raise Error("loading from hf:// needs the hub extra: pip install 'directrix[hub]'") from None
    repository, _, revision = parts[1].partition("@")
    try:
        return Path(huggingface_hub.hf_hub_download(f"{parts[0]}/{repository}", parts[2], revision=revision or None))
    except (OSError, ValueError) as error:
        raise Error(f"cannot download {address}: {error}") from None
