"""Models on the Hugging Face hub."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from ..ir.errors import Error
from .files import Contents


def _download(repository: str, file: PurePosixPath, revision: str | None) -> Path:
    try:
        import huggingface_hub
    except ImportError:
        raise Error("loading from hf:// needs the hub extra: pip install 'directrix[hub]'") from None
    try:
        return Path(huggingface_hub.hf_hub_download(repository, str(file), revision=revision))
    except Exception as error:  # Those of its HTTP client share no other base with its own.
        raise Error(f"cannot download hf://{repository}/{file}: {' '.join(str(error).split())}") from None


def fetch(address: str) -> Contents:
    """The file `hf://owner/repo[@revision]/file`. Files beside it are downloaded when they are asked for."""
    parts = address.removeprefix("hf://").split("/", 2)
    if len(parts) < 3 or not all(parts) or not all(name.strip(".") for name in parts[2].split("/")):
        raise Error(f"{address!r} is not of the form hf://owner/repo/file")
    name, _, revision = parts[1].partition("@")
    repository, file = f"{parts[0]}/{name}", PurePosixPath(parts[2])
    path = _download(repository, file, revision or None)
    # A snapshot's folder is named after its commit, which the weights must come from too.
    commit = path.parents[len(file.parts) - 1].name
    contents = Contents.of_file(path)
    contents.obtain = lambda weights: _download(repository, file.parent / weights, commit)
    return contents
