"""The jobs of a matrix: one for each variant, on the same cases in the same order."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from redraft.contracts.base import digest
from redraft.contracts.errors import BadInput
from redraft.contracts.matrix import combinations
from redraft.contracts.records import Variant
from redraft.planning.job import Job
from redraft.readers.suite import LoadedSuite, build_suite


def _step_hashes(job: Job) -> dict[str, str]:
    """Users' code can read any earlier step, so each hash covers all that come before."""
    hashes, so_far = {}, ""
    for name in job.suite.graph.order:
        step = job.suite.graph.steps[name]
        used = job.suite.models if step.asks_any_model else sorted(step.model_names().values())
        models = [job.suite.models[model].model_dump(mode="json") for model in used]
        hashes[name] = so_far = digest([so_far, step.model_dump(mode="json"), models])
    return hashes


def variant_suites(loaded: LoadedSuite) -> Iterator[tuple[dict[str, str], LoadedSuite]]:
    try:
        every = list(combinations(loaded.suite))
    except ValueError as error:
        raise BadInput(f"matrix: in one of its combinations, {error}") from None
    for values, data in every:
        try:
            yield values, build_suite(data, loaded.folder, loaded.tree)
        except BadInput as error:
            raise _in_variant(values, error) from None


def _in_variant(values: dict[str, str], error: BadInput) -> BadInput:
    return type(error)(f"With {', '.join(f'{path}: {name}' for path, name in values.items())}:\n{error}")


def matrix_jobs(
    variants: Sequence[tuple[dict[str, str], LoadedSuite]], plan: Callable[[LoadedSuite], Job]
) -> list[Job]:
    matrix, jobs = secrets.token_hex(8), list[Job]()
    for values, loaded in variants:
        try:
            job = plan(loaded)
        except BadInput as error:
            raise _in_variant(values, error) from None
        variant = Variant(matrix=matrix, number=len(jobs) + 1, values=values, steps=_step_hashes(job))
        jobs.append(replace(job, spec=job.spec.model_copy(update={"variant": variant})))
    return jobs


def price_warnings(jobs: Sequence[Job]) -> Iterator[str]:
    for name, model in jobs[0].suite.models.items():
        others = [job.suite.models[name] for job in jobs if name in job.suite.models]
        if model.price and any(other.model != model.model and other.price == model.price for other in others):
            yield f"The variants of '{name}' are different models with the same `price`. Check that it is each one's."
