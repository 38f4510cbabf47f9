"""The `http` step: a deployed app, or a search API."""

import os
from contextlib import suppress
from typing import Any

import httpx

from redraft.contracts.base import shorten
from redraft.contracts.candidate import StepOutput
from redraft.contracts.errors import TrialFailed
from redraft.contracts.fields import narrow, parse_json
from redraft.contracts.secrets import fits_header, public_url
from redraft.contracts.steps import HttpStep
from redraft.contracts.templates import Names, as_text, fill, names_in, printable
from redraft.tasks.live import LiveTrial
from redraft.tasks.steps.brief import Brief
from redraft.tasks.steps.outputs import output_of
from redraft.tasks.steps.recording import fixed_price_call
from redraft.tasks.steps.search import extended
from redraft.tasks.steps.streams import Events, events_in, streamed_text
from redraft.tasks.workshop import Workshop


def _names(trial: LiveTrial, step: HttpStep, brief: Brief) -> Names:
    repair = {
        "action": brief.repair,
        "feedback": brief.problems(),
        "findings": [note.model_dump(exclude_none=True) for note in brief.notes],
        "previous": brief.previous and brief.previous.value,
    }
    names = {"repair": printable(repair), **trial.names()}
    return {**names, "query": extended(step.query.render(names), brief)} if step.query else names


def _headers(step: HttpStep, names: Names) -> dict[str, str]:
    headers = {name: template.render(names) for name, template in step.headers.items()}
    if broken := [name for name, value in headers.items() if not fits_header(value)]:
        raise TrialFailed(f"the header {broken[0]} can hold only printable ASCII")
    if step.api_key_env:
        key = os.environ[step.api_key_env].strip()
        headers[step.api_key_header] = f"Bearer {key}" if step.api_key_header.lower() == "authorization" else key
    return headers


def _output(step: HttpStep, body: str | Events) -> StepOutput:
    if not isinstance(body, str):
        streamed = streamed_text(body, step.output)
        return output_of(step, streamed.text).model_copy(update={"truncated": streamed.truncated})
    value: Any = body
    if step.output:
        if (found := narrow(StepOutput(text=body), step.output)) is None:
            raise TrialFailed(f"the reply has no {step.output}: {shorten(body)}")
        value = found.text if found.data is None else found.data
    elif body.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            value = parse_json(body)
    if step.role == "retrieval" and isinstance(value, list):
        value = [
            {**item, "id": item.get(step.id_field), "text": item.get(step.text_field)}
            if isinstance(item, dict)
            else item
            for item in value
        ]
    return output_of(step, value)


async def run_http(shop: Workshop, trial: LiveTrial, step: HttpStep, brief: Brief) -> StepOutput:
    names = _names(trial, step, brief)
    params = {name: as_text(value) for name, value in fill(step.params, names).items()}
    address = step.url.render_url(names)
    url = str(httpx.URL(address).copy_merge_params(params)) if params else address
    body, headers = fill(step.body, names), _headers(step, names)
    method = step.method or ("GET" if body is None else "POST")

    async def work() -> str | Events:
        reply = await shop.webs[step.id].send(method, url, headers, json=body)
        events = events_in(reply)
        return reply.text if events is None else events

    call = fixed_price_call(
        shop.endpoint(public_url(step.url), step.retries, step.requests_per_minute),
        f"step:{step.id}",
        {"method": method, "url": public_url(url), "body": body},
        work,
        usd=step.cost,
        repeatable=step.repeatable,
        read=lambda text: _output(step, text),
        in_process=False,
    )
    output: StepOutput = await shop.gateway.call(trial.purse, call)
    if step.query:
        return output.model_copy(update={"query": names["query"]})
    return output.model_copy(update={"blind": True}) if brief.repair and "repair" not in names_in(step) else output
