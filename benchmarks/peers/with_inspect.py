"""The reference workload in Inspect: `python with_inspect.py CASES URL IN_FLIGHT` prints how many passed."""

import json
import sys
import tempfile
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import includes, model_graded_qa
from inspect_ai.solver import generate

cases, url, in_flight = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
writer, grader = (get_model(f"openai-api/local/{name}", base_url=url, api_key="none") for name in ("writer", "grader"))
rows = map(json.loads, cases.read_text().splitlines())
task = Task(
    dataset=[Sample(id=row["id"], input=row["question"], target="42") for row in rows],
    solver=generate(),
    scorer=[includes(), model_graded_qa(model=grader)],
)
with tempfile.TemporaryDirectory() as logs:
    (log,) = eval(task, model=writer, max_connections=in_flight, max_tokens=200, display="none", log_dir=logs)
print(round(min(score.metrics["accuracy"].value for score in log.results.scores) * log.results.completed_samples))
