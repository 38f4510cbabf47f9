"""The same workload in other tools, which get an environment of their own."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

SCRIPTS = {
    "Inspect": Path(__file__).with_name("with_inspect.py"),
    "pydantic-evals": Path(__file__).with_name("with_pydantic_evals.py"),
}
_PACKAGES = ("inspect-ai==0.3.298", "pydantic-evals==2.82.0", "pydantic-ai-slim[openai]==2.82.0")


def installed(folder: Path, packages: Sequence[str] = _PACKAGES) -> Path:
    """Gives its Python. Bytecode is compiled beforehand, as Redraft's is. A folder can be used again."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, folder], check=True)
    subprocess.run(["uv", "pip", "install", "--quiet", "--compile-bytecode", "--python", python, *packages], check=True)
    return python
