"""The workload in pydantic-evals: `python with_pydantic_evals.py CASES URL IN_FLIGHT` prints how many passed."""

import json
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, LLMJudge

cases, url, in_flight = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
provider = OpenAIProvider(base_url=url, api_key="none")
writer = Agent(OpenAIChatModel("writer", provider=provider), model_settings={"max_tokens": 200})
judge = LLMJudge("It answers the question.", model=OpenAIChatModel("grader", provider=provider), include_input=True)
rows = map(json.loads, cases.read_text().splitlines())
dataset = Dataset(
    name="reference",
    cases=[Case(name=row["id"], inputs=row["question"]) for row in rows],
    evaluators=[Contains("42"), judge],
)


async def answer(question: str) -> str:
    return (await writer.run(question)).output


report = dataset.evaluate_sync(answer, max_concurrency=in_flight, progress=False)
print(sum([each.value for each in case.assertions.values()] == [True, True] for case in report.cases))
