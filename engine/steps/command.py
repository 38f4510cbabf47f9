"""The `command` step: an agent that is a program, in any language."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat

from redraft.contracts.base import storable
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import parse_json
from redraft.contracts.models import VariableName
from redraft.engine.checks.command import CommandLine
from redraft.engine.checks.processes import Limits, Program, run_limited
from redraft.engine.steps.base import StepRun
from redraft.engine.steps.proxied import ProxiedStep, ProxyAccess
from redraft.gateway.calls import fixed_price_call
from redraft.readers.files import CannotOpen


def _variables(proxy: ProxyAccess) -> dict[str, str]:
    """Under the names that the official SDKs read, so that a program needs no change."""
    addresses = {"REDRAFT_PROXY_URL": proxy.url, "OPENAI_BASE_URL": f"{proxy.url}/v1", "ANTHROPIC_BASE_URL": proxy.url}
    return addresses | dict.fromkeys(("REDRAFT_PROXY_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), proxy.key)


class CommandStep(Limits, ProxiedStep):
    """A program that runs in the suite's folder. It reads JSON on standard input, and prints its output."""

    loads = ("command",)

    command: CommandLine
    """The program and its arguments. No shell reads them."""
    secrets: tuple[VariableName, ...] = ()
    """Variables to pass on from Redraft's environment. It gets no other key."""
    timeout: PositiveFloat = 300
    """Seconds, its model calls included."""

    @property
    def own_names(self) -> set[str]:
        return {"case", "repair"}

    def inputs(self, earlier: list[str]) -> set[str]:
        return super().inputs(earlier) | (set() if "needs" in self.model_fields_set else set(earlier))

    def key_variables(self) -> dict[str, str]:
        return {f"secrets.{name}": name for name in self.secrets}

    def load(self, folder: Path) -> Path:
        program = str(self.command[0])
        path = self.env.get("PATH") or os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        if not shutil.which(folder / program if "/" in program else program, path=path):
            raise CannotOpen(f"the program '{program}' is not found, or is not executable.")
        return folder

    async def run(self, run: StepRun) -> Any:
        repair = run.feedback.names
        words = [word.render({"repair": repair, **run.names}) for word in self.command]
        steps = {name: run.names[name] for name in sorted(run.trial.run.suite.graph.inputs[self.id])}
        given = {"case": run.names["case"], "steps": steps, "repair": repair}

        async def work() -> Any:
            async with self.proxy_for(run) as proxy:
                secrets = {name: os.environ[name] for name in self.secrets} | (_variables(proxy) if proxy else {})
                files = {"input.json": json.dumps(given, ensure_ascii=False)}
                program = Program(words, files, stdin="input.json", is_step=True, secrets=secrets)
                ended = await run_limited(self, run.resource, program)
            if ended.status != 0:
                printed = f" and printed: {ended.tail()}" * bool(ended.tail())
                raise TrialFailed(f"'{words[0]}' {ended.how}{printed}")
            text = (ended.report or b"").decode(errors="replace").removesuffix("\n")
            with suppress(ValueError):
                return run.redact(storable(parse_json(text)) if text.lstrip().startswith(("{", "[")) else text)
            return run.redact(text)

        endpoint, request = run.connections.endpoint(words[0]), {"command": words, "input": given}
        return await run.send(
            fixed_price_call(
                endpoint,
                f"step:{self.id}",
                request,
                work,
                usd=self.cost,
                repeatable=self.repeatable,
                read=self.output_of,
            )
        )
