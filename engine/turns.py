"""The part of a conversation that a check or judge with `turns` looks at, and where its evidence lies in the output."""

from dataclasses import dataclass

from redraft.contracts.candidate import Said, StepOutput
from redraft.contracts.chats import Chat, Turns, calls_of, last_turn, replies_in
from redraft.contracts.findings import Observation
from redraft.contracts.templates import Names
from redraft.engine.state import Trial
from redraft.gateway.replies import without_reasoning


def without_thoughts(chat: Chat) -> tuple[Said, ...]:
    return tuple(s.model_copy(update={"text": without_reasoning(s.text)}) if s.role == "assistant" else s for s in chat)


@dataclass(frozen=True)
class TurnsSeen:
    turns: Turns
    chat: Chat
    output: StepOutput

    @classmethod
    def of(cls, trial: Trial, step: str, turns: Turns, names: Names) -> "TurnsSeen":
        output = trial.outputs[step]
        return cls(turns, without_thoughts(trial.run.suite.graph.steps[step].conversation(names, output)), output)

    @property
    def _start(self) -> int:
        return last_turn(self.chat) if self.turns == "last" else 0

    @property
    def before(self) -> Chat:
        return self.chat[: self._start]

    def as_output(self) -> StepOutput:
        """The assistant's words and calls."""
        replies, calls = replies_in(self.chat[self._start :]), calls_of(self.chat[self._start :])
        text = "\n\n".join(replies[-1:] if self.turns == "last" else replies)
        if not calls and self.output.calls is None and text == self.output.text:
            return self.output
        return StepOutput(text=text, calls=calls)

    def placed(self, seen: Observation) -> Observation:
        """With its evidence in the step's own output. No repair can change the turns that a step was only given."""
        if not (evidence := seen.evidence) or evidence.kind not in ("span", "tool_call"):
            return seen
        if evidence.call is not None:
            given = len(calls_of(self.chat)) - len(self.output.calls or ())
            call = evidence.call + len(calls_of(self.before)) - given
            place: dict[str, int | None] = {"call": call if call >= 0 else None}
            is_given = call < 0
        else:
            start = self.output.text.find(evidence.text)
            place = {"start": start, "end": start + len(evidence.text)} if start >= 0 else {"start": None, "end": None}
            is_given = start < 0 and any(evidence.text in said.text for said in self.chat[: last_turn(self.chat)])
        scope = "human" if is_given and not self.output.chat and seen.passed is False else seen.scope
        return seen.model_copy(update={"evidence": evidence.model_copy(update=place), "scope": scope})
