"""Opening users' files, with errors that name them."""

import codecs
import hashlib
from pathlib import Path

from redraft.contracts.errors import BadInput, suggest


class CannotOpen(BadInput):
    """The mistake is in the name, not in the file."""


def unreadable(path: Path, error: OSError) -> CannotOpen:
    if isinstance(error, FileNotFoundError):
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        hint = suggest(path.name, beside)
        return CannotOpen(f"{path}: there is no such file. {hint if hint.startswith('Did') else ''}".strip())
    return CannotOpen(f"{path}: cannot be read: {error.strerror}.")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def read_text(path: Path) -> str:
    raw = read_bytes(path)
    try:
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def content_hash(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()[:24]
