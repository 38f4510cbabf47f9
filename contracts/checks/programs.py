"""Checks that run something: a user's function, a command, or unit tests. `tasks/checking/` runs them."""

from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from redraft.contracts.checks.base import Check, Templates
from redraft.contracts.code import CodeRef
from redraft.contracts.models import VariableName
from redraft.contracts.templates import Template, TemplatedJson

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh")


def _stays_inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or name.startswith("~"):
        raise ValueError("must be a relative path without `..`")
    return str(path)


InnerPath = Annotated[str, AfterValidator(_stays_inside)]


class PythonCheck(Check):
    """A function that takes a `Subject` and returns a bool, an `Observation` or several."""

    kind: Literal["python"]
    function: CodeRef
    arguments: dict[str, TemplatedJson] = Field(default_factory=dict)
    """Passed by keyword, after the subject."""
    timeout: PositiveFloat = 60


class Subprocess(Check):
    """Runs in a new, empty folder. The limits contain accidents; they are not a security boundary."""

    copied: tuple[InnerPath, ...] = Field((), alias="files")
    """Files beside the suite to copy into the folder."""
    env: dict[VariableName, str] = Field(default_factory=dict)
    """Variables to set. The suite is stored, so put no secret here."""
    timeout: PositiveFloat = 30
    """Seconds for the whole run."""
    memory_mb: PositiveInt = 2048
    output_kb: PositiveInt = 1024
    """For standard output and standard error together."""

    def files(self) -> tuple[str, ...]:
        return self.copied


class Command(Subprocess):
    """Passes when the program exits with 0. It gets the output as a file and on standard input."""

    kind: Literal["command"]
    command: tuple[Template, ...] = Field(min_length=1)
    """The program and its arguments. No shell reads them."""
    save_as: InnerPath = "output.txt"
    extract_code: bool = False
    """Give it only the first code fence, where there is one. For a `.py` file, the fences that define something."""
    write: dict[InnerPath, Template] = Field(default_factory=dict)
    """More files, by name, such as tests that come from the case."""
    junit: InnerPath | None = None
    """Where it writes JUnit XML. Each failing test is then a finding, and a run without tests does not pass."""
    prints: Template | None = None
    """Text that it must also print, so that an early exit with 0 does not pass."""
    error_statuses: tuple[int, ...] = (126, 127)
    """Exit statuses that mean that the command itself is broken."""

    @field_validator("command")
    @classmethod
    def _keeps_data_out_of_code(cls, words: tuple[Template, ...]) -> tuple[Template, ...]:
        if words[0].mentions.names:
            raise ValueError("must start with a program that is not a template")
        shell = next((index for index, word in enumerate(words) if PurePosixPath(word).name in _SHELLS), len(words))
        after = words[shell + 1 :]
        flag = next((i for i, word in enumerate(after) if word[:1] == "-" and word[1:2] != "-" and "c" in word), None)
        script = None if flag is None else next((word for word in after[flag:] if word[:1] != "-"), None)
        if script and script.mentions.names:
            raise ValueError('has a template in a shell script. Pass it as a later argument, and read it as "$1"')
        return words

    @model_validator(mode="after")
    def _names_each_file_once(self) -> Self:
        names = [self.save_as, *self.copied, *self.write, *filter(None, [self.junit])]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"'{repeated[0]}' is named twice among `save_as`, `files`, `write` and `junit`")
        return self


class UnitTests(Subprocess):
    """Runs Python statements against the code in the output. Each failing test is a finding."""

    kind: Literal["unit_tests"]
    tests: Templates
    """`assert` statements or `test_` functions, or a template that gives a list of them."""
    setup: Templates = ()
    """Statements that run before the code, such as imports."""
    interpreter: str | None = None
    """The Python to run. Left out: Redraft's own."""
