"""What a run can cost, worked out from sizes before anything is spent."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from redraft.contracts.candidate import Case, Passage
from redraft.contracts.criteria import Example
from redraft.contracts.errors import KeyPath
from redraft.contracts.judges import CRITERIA_PER_CALL, VERDICT_ASKS, Judge
from redraft.contracts.models import Request
from redraft.contracts.money import FREE, NANO, Amount, Budget, Price, Usage, dollars, to_nano
from redraft.contracts.pricing import Pricing
from redraft.contracts.steps import AgentStep, HttpStep, ModelStep, PythonStep, SearchStep, Step
from redraft.contracts.suite import Suite
from redraft.contracts.templates import as_text, templates_in
from redraft.contracts.walking import instances_in

_WHOLE_VALUE = re.compile(r"\{\{ *(case\.)?\w+ *\}\}")
_BYTES_PER_TOKEN = 4
_FRAMING = Request.of("").input_bound()
_RUBRIC_BYTES = 2000
_NOTES_BYTES = 2000
_UNKNOWN_OUTPUT_BYTES = 8000


@dataclass(frozen=True)
class Estimate:
    """For one trial."""

    least: Amount
    """It passes at once, with the smallest case and one-token replies."""
    first_round: Amount
    """The holds of one round, with the largest case."""
    most: Amount
    """Every round and every re-ask, each at its hold."""
    smallest_holds: Mapping[KeyPath, Amount]
    """For each call that a passing trial must make."""
    largest_holds: Mapping[str, Amount]
    """By the id of the step or judge, in a first round with the largest case."""

    def warnings(self, budget: Budget) -> Iterator[str]:
        """A call is sent only while its whole hold fits, so a large hold leaves part of a budget unusable."""
        for name, cap in budget.caps().items():
            for unit, limit in enumerate(cap):
                caller = max(self.largest_holds, key=lambda id: self.largest_holds[id][unit], default=None)
                hold = self.largest_holds[caller][unit] if caller else 0
                if limit and hold > limit * (0.5 if name == "trial" else 0.2):
                    held, has = (f"{n:,} tokens" if unit else dollars(n / NANO) for n in (hold, limit))
                    yield (
                        f"One call of '{caller}' can hold {held} of the {name}'s budget of {has}, for its prompt and "
                        "all of `max_tokens`. No call is sent once less than its hold is left, however little it "
                        "would cost. Lower `max_tokens`, or raise the budget by that much."
                    )


class Estimator:
    def __init__(
        self,
        suite: Suite,
        prices: Mapping[str, Price | None],
        cases: Sequence[Case],
        corpora: Mapping[str, Sequence[Passage]],
    ) -> None:
        self._suite, self._corpora, self._cases = suite, corpora, cases
        self._pricing = {
            name: Pricing(model, prices.get(name) or FREE, suite.budget) for name, model in suite.models.items()
        }
        sizes: dict[str, list[int]] = {}
        for case in cases:
            for name, value in case.fields.items():
                sizes.setdefault(name, []).append(len(as_text(value).encode()))
        self._fields = {name: (min(found), max(found)) for name, found in sizes.items()}

    def _output_bytes(self, step: Step) -> int:
        recorded = self._fields.get(step.recorded_field or "", (0, 0))[1]
        if isinstance(step, ModelStep | AgentStep):
            return max(recorded, self._pricing[step.model].max_tokens * _BYTES_PER_TOKEN)
        if isinstance(step, SearchStep):
            sizes = sorted(len(passage.model_dump_json().encode()) for passage in self._corpora[step.corpus])
            return sum(sizes[-(step.max_passages or 4 * step.top_k) :]) + recorded
        return recorded or _UNKNOWN_OUTPUT_BYTES

    def _prompt_bytes(self, part: object) -> tuple[int, int]:
        """The fewest and the most."""
        fewest = most = 0
        for _, template in templates_in(part):
            # Any other expression may leave out what it names, so it promises no size.
            mentions, literal = template.mentions, _WHOLE_VALUE.sub("", template.source)
            fields = [self._fields.get(name, (0, 0)) for name in mentions.case_fields]
            steps = [step for name, step in self._suite.graph.steps.items() if name in mentions.names]
            fewest += 0 if "{" in literal else len(literal.strip()) + sum(low for low, _ in fields)
            most += len(template.encode()) + sum(high for _, high in fields) + sum(map(self._output_bytes, steps))
        return fewest, most

    def _hold(self, model: str, prompt_bytes: int) -> Amount:
        return self._pricing[model].hold(prompt_bytes + _FRAMING)

    def _bill(self, model: str, prompt_bytes: int) -> Amount:
        usage = Usage(input=prompt_bytes // _BYTES_PER_TOKEN, output=1)
        return Amount(self._pricing[model].price.bill(usage), usage.input + 1)

    def _calls(self, judge: Judge) -> tuple[int, int]:
        """The fewest and the most that one of its members makes for a candidate."""
        rubrics = [judge.criteria_for(case.fields) for case in self._cases if judge.case_criteria] or [judge.criteria]
        calls = [-(-sum(len(each.of) or 1 for each in rubric) // CRITERIA_PER_CALL) for rubric in rubrics]
        return min(calls), max(calls)

    def _rubric_bytes(self, judge: Judge) -> int:
        """What it is sent besides its templates and the output."""
        examples = sum(len(example.model_dump_json().encode()) for _, example in instances_in(judge, Example))
        levels = sum(len(level.encode()) for criterion in judge.criteria for level in criterion.levels)
        return _RUBRIC_BYTES + examples + levels + self._fields.get(judge.case_criteria or "", (0, 0))[1]

    def estimate(self) -> Estimate:
        suite = self._suite
        rounds = 1 if suite.mode == "grade" else suite.stop.rounds
        least = first = most = Amount()
        smallest: dict[KeyPath, Amount] = {}
        holds: dict[str, Amount] = {}
        for index, step in enumerate(suite.steps):
            fewest, largest = self._prompt_bytes(step)
            if isinstance(step, HttpStep | PythonStep) and step.cost:
                price = Amount(to_nano(step.cost), 0)
                most = most.plus(price, rounds - bool(step.recorded))
                if not step.recorded:
                    smallest["steps", index], least, first = price, least.plus(price), first.plus(price)
            if isinstance(step, AgentStep):
                # Each further turn calls the dearest tool once, and reads all that came before.
                tool = Amount(to_nano(max(tool.cost for tool in step.tools)), 0)
                for turn in range(1, step.max_turns):
                    most = most.plus(self._hold(step.model, largest + turn * _UNKNOWN_OUTPUT_BYTES).plus(tool), rounds)
            for key, model in step.model_names().items():
                repair = self._hold(model, largest + self._output_bytes(step) + _NOTES_BYTES)
                most = most.plus(repair, rounds - 1)
                if key == "model" and not step.recorded:
                    smallest["steps", index] = self._hold(model, fewest)
                    least = least.plus(self._bill(model, fewest))
                    holds[step.id] = self._hold(model, largest)
                    first, most = first.plus(holds[step.id]), most.plus(holds[step.id])
        for path, judge in suite.evaluators():
            if isinstance(judge, Judge):
                fewest, (fewest_calls, calls) = self._prompt_bytes(judge.shown)[0], self._calls(judge)
                largest = self._prompt_bytes(judge)[1] + self._rubric_bytes(judge)
                judged = self._output_bytes(suite.graph.steps[suite.step_of(judge)])
                for model, _ in judge.members:
                    hold = self._hold(model, largest + judged)
                    holds[judge.id] = max(hold, holds.get(judge.id, hold))
                    rubric = 0 if suite.models[model].provider == "nli" else _RUBRIC_BYTES * 3 // 4
                    smallest.setdefault(path, self._hold(model, fewest + rubric if rubric else 0))
                    least, first = least.plus(self._bill(model, fewest), fewest_calls), first.plus(hold, calls)
                    most = most.plus(hold, calls * VERDICT_ASKS * (1 if path[0] == "holdout" else rounds))
        return Estimate(least, first, most, smallest, holds)
