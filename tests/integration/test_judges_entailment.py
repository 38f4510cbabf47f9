"""The entailment judge. Only the last test needs the model."""

import asyncio
import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.contracts.entailment import Claims, claims_in, premises, sentences, support
from redraft.contracts.models import Model, Reply, Request
from redraft.contracts.money import Usage
from redraft.providers.nli import Entailment

NLI = {"provider": "nli", "model": "cross-encoder/nli-deberta-v3-xsmall"}
FAITHFUL = {"id": "faithful", "kind": "faithfulness", "model": "nli", "passages": "case.context"}
RECORDED = [{"id": "reply", "kind": "recorded", "field": "output"}]


def by_overlap(pairs):
    return [sum(word in premise for word in claim.strip(".").split()) / len(claim.split()) for premise, claim in pairs]


class Overlap:
    def __init__(self, *_):
        pass

    async def complete(self, request):
        scores = support(Claims.model_validate_json(request.messages[0].content), by_overlap)
        return Reply(text=json.dumps(scores), usage=Usage(input=1, output=0), model="overlap")

    async def close(self):
        pass


@pytest.mark.parametrize(
    ("text", "claims"),
    [
        ("Dr. Li paid 3.50 today. she left!", ["Dr. Li paid 3.50 today.", "she left!"]),
        ('Steps:\n1. Fold it.\n- Say "done." Any questions?', ["Fold it.", 'Say "done."']),
        ("It is free. The passages do not mention dogs.", ["It is free."]),
        ("Yes. The passages do not say, but it is $9.", ["Yes.", "The passages do not say, but it is $9."]),
        ("I cannot answer that.", ["I cannot answer that."]),
        ("!!!", ["!!!"]),
    ],
)
def test_claims_are_the_sentences_that_state_something(text, claims):
    assert [text[start:end] for start, end in claims_in(text)] == claims


@given(st.lists(st.sampled_from(["word ", "x" * 700, ". ", "\n", "? ", "Dr. ", '." ', "é", "。"])).map("".join))
def test_no_letter_is_lost_and_no_sentence_is_too_long_for_the_model(text):
    pieces = [text[start:end] for start, end in sentences(text)]
    assert list(filter(str.isalpha, "".join(pieces))) == list(filter(str.isalpha, text))
    assert all(0 < len(piece) <= 600 for piece in pieces)


def test_a_claim_is_held_against_the_sentences_that_cover_it_however_long_the_passages():
    source = ["Refunds take nine days.", *(f"Filler number {n} is here." for n in range(500)), "Dogs ride free."]
    assert premises("Refunds take nine days and dogs ride free.", source) == [source[0], f"{source[0]} {source[-1]}"]
    assert support(Claims(passages=(), claims=("Anything.",)), by_overlap) == [0]


def test_calibrate_tunes_the_threshold_on_one_part_and_runs_use_it(project, monkeypatch):
    monkeypatch.setattr("redraft.providers.nli.Entailment", Overlap)
    context = "dogs ride free on the ferry"
    labelled = [
        ("tune", "dogs ride free.", "pass"),
        ("tune", "dogs ride free today.", "fail"),
        ("certify", "the ferry.", "pass"),
        ("certify", "dogs ride free on the big ferry.", "pass"),
    ]
    keys = ("split", "output", "label")
    project.write("labels.jsonl", [dict(zip(keys, row, strict=True), context=context) for row in labelled])
    case = {"id": "q0", "context": [{"text": context}], "output": "dogs ride free. dogs ride the bus."}
    project.suite([case], models={"nli": NLI}, steps=RECORDED, judges=[FAITHFUL], mode="grade", budget={"run": 0})
    found = project.type("calibrate", "suite.yaml", "--judge", "faithful", "--labels", "labels.jsonl", "--json").json
    assert (found["threshold"], found["threshold_tuned"]) == (0.875, True)
    assert [(d["kind"], d["evidence"]) for d in found["disagreements"]] == [("false_fail", labelled[3][1])]
    project.run()
    (finding,) = project.trial()["findings"]
    assert (finding["failure"], finding["evidence"]["text"]) == ("unsupported_claim", "dogs ride the bus.")


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (FAITHFUL | {"kind": "tone"}, "reads no rubric"),
        (FAITHFUL | {"criteria": [{"id": "supported", "ask": "Is it kind?"}]}, "reads no rubric"),
        (FAITHFUL, "needs Redraft's extra `nli`"),
    ],
)
def test_what_an_entailment_model_cannot_do_is_refused(project, monkeypatch, declared, message):
    monkeypatch.setattr("redraft.providers.nli.find_spec", lambda name: None)
    project.suite([{"context": "a", "output": "b"}], models={"nli": NLI}, steps=RECORDED, judges=[declared])
    typed = project.type("run", "suite.yaml")
    assert typed.status == 2
    assert message in typed.err


@pytest.mark.skipif(not (find_spec("torch") and find_spec("transformers")), reason="the extra `nli` is not installed")
def test_the_real_model_tells_a_paraphrase_from_a_contradiction():
    claims = ("There is no charge for dogs.", "Dogs must have a paid ticket.")
    request = Request.of(Claims(passages=("Dogs travel free of charge.",), claims=claims).model_dump_json())
    reply = asyncio.run(Entailment(Model(**NLI), Path(), print).complete(request))
    paraphrase, contradiction = json.loads(reply.text)
    assert contradiction < 0.5 < paraphrase
    assert 0 < reply.usage.input <= request.input_bound()
