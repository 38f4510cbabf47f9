"""Runs one set of prompts on some cases, as a run of the improvement's group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from redraft.contracts.base import digest
from redraft.contracts.candidate import Case
from redraft.contracts.money import Budget
from redraft.experiments.group import Group
from redraft.experiments.improve.copies import with_files
from redraft.experiments.improve.prompts import Texts, with_texts
from redraft.experiments.improve.report import Prompt
from redraft.planning.job import Job, prepare
from redraft.readers.suite import LoadedSuite


@dataclass(frozen=True)
class PromptRunner:
    group: Group
    loaded: LoadedSuite
    prompts: Sequence[Prompt]

    def run(self, name: str, title: str, texts: Texts, cases: Sequence[Case]) -> str:
        """The id of the finished run of this name, which is begun only if the group does not have it yet."""
        files = {
            Path(each.file): texts[each.name] for each in self.prompts if each.file and texts[each.name] != each.old
        }
        rewritten = with_texts(self.loaded, self.prompts, texts)
        with with_files(rewritten, files, digest([self.group.id, texts])) as loaded:

            def plan(budget: Budget) -> Job:
                capped = replace(loaded, suite=loaded.suite.changed(budget=budget))
                job = prepare(capped, cases, self.group.spec.options, check_holds=False)
                return job.with_spec(suite_file=self.group.spec.suite_file)

            return self.group.run_once(name, title, plan, kind="rewritten")
