"""A package that adds one kind of each sort. The folder beside it is what an installer would write."""

from redraft import kinds


class Parrot(kinds.ProviderKind):
    says: str = "Arr"
    """What it puts before the prompt's last line."""

    async def complete(self, request):
        prompt = request.messages[-1].content
        text = f"{self.says} {prompt.splitlines()[0]}" + " gold" * ("gold" in prompt)
        return kinds.Reply(text=text, usage=kinds.Usage(input=len(prompt), output=2))


class Translate(kinds.StepKind):
    model: str
    text: kinds.Template
    fee: float = 0

    def planned_calls(self):
        yield kinds.PlannedCall(self.model, usd=self.fee)

    async def run(self, run):
        text = await run.ask(self.model, f"{self.text.render(run.names)}\n{run.feedback.text}")

        async def stamp():
            return f"{text}!"

        return await run.paid(stamp, usd=self.fee, request=text)


class Mentions(kinds.CheckKind):
    word: kinds.Template

    def evaluate(self, subject):
        word = subject.value(self.word)
        return kinds.Observation(passed=word in subject.text, expected=f"the word {word}", observed="no such word")


class YesNo(kinds.JudgeKind):
    model: str
    brings = ({"id": "hearty", "ask": "Is it hearty?", "failure": "tone_mismatch"},)

    def most_calls(self, criteria):
        return len(criteria)

    async def decide(self, run):
        said = [await run.ask(each.id, kinds.Request.of(run.output), str) for each in run.criteria]
        return [kinds.Observation(passed=text.startswith("Arr"), expected="arr", observed=text) for text in said]
