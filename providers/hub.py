"""The files of a model that runs in this process."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path


def model_folder(
    name: str,
    beside: Path,
    announce: Callable[[str], None],
    wanted: Sequence[str],
    needed: Sequence[str] | Callable[[Path], Sequence[str]],
) -> Path:
    """A folder of that name, or else the hub's copy. The hub is contacted only if a `needed` file is not here yet."""
    if (folder := beside / Path(name).expanduser()).is_dir():
        return folder.resolve()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import snapshot_download

    with suppress(OSError, ValueError):
        folder = Path(snapshot_download(name, allow_patterns=list(wanted), local_files_only=True))
        if all((folder / file).exists() for file in (needed(folder) if callable(needed) else needed)):
            return folder
    announce(f"Downloading {name} from Hugging Face, once")
    return Path(snapshot_download(name, allow_patterns=list(wanted)))
