"""A mistake gives its file, line and cause, exits 2, and spends nothing."""

import jsonschema
import pytest
from ruamel.yaml import YAML

SUITE = """\
name: support
cases: cases.jsonl
hidden: [expected]
mode: repair
models:
  writer:
    provider: openai
    model: my-writer
    base_url: URL
    max_tokens: 300
    price: {input: 1.0, output: 4.0}
steps:
  - {id: passages, kind: search, corpus: policy.jsonl, query: "{{ case.question }}", top_k: 3}
  - {id: outline, kind: model, role: plan, model: writer, prompt: "Outline: {{ case.question }}"}
  - id: reply
    kind: model
    model: writer
    prompt: "{{ passages }} Follow {{ outline }}"
checks:
  - {id: brief, kind: word_count, max: 80}
  - {id: numbered, kind: regex, step: outline, pattern: '^1\\.', failure: instruction_drift}
judges:
  - id: faithfulness
    model: writer
    sees: [case.question, passages]
    criteria:
      - {id: grounded, ask: "Is it supported?", failure: unsupported_claim}
      - {id: whole, ask: "Is it whole?", failure: incomplete_answer, evidence: absence}
holdout:
  checks:
    - {id: gold, kind: contains, value: "{{ case.expected }}"}
routes:
  incomplete_answer: {scope: artifact, attempts: 1, then: {scope: plan, attempts: 1, then: escalate}}
stop: {rounds: 6, target: 0, min_gain: 0.02, patience: 2, on_plateau: stop}
budget: {run: 5.00, trial: 0.05, day: 20}
"""


@pytest.fixture
def suite(project, provider):
    project.write("cases.jsonl", [{"question": "Refund?", "expected": "yes"}])
    project.write("policy.jsonl", [{"id": "a", "text": "Refunds are given."}])
    return SUITE.replace("URL", provider.url)


@pytest.mark.parametrize(
    ("right", "wrong", "line", "said"),
    [
        ("checks:\n  - {id: brief", "chekcs:\n  - {id: brief", 19, "unknown key 'chekcs'. Did you mean 'checks'?"),
        ("max_tokens", "max_token", 10, "Did you mean 'max_tokens'?"),
        ("    prompt:", "    promt:", 18, "Did you mean 'prompt'?"),
        ("evidence: absence", "evidnce: absence", 28, "Did you mean 'evidence'?"),
        ("plan, attempts", "plan, attemps", 33, "Did you mean 'attempts'?"),
        ("kind: word_count", "kind: wordcount", 20, "Did you mean 'word_count'?"),
        ("provider: openai", "provider: opnai", 7, "Did you mean 'openai'?"),
        ("then: escalate", "then: escalat", 33, "Did you mean 'escalate'?"),
        ("    model: writer\n    prompt", "    model: writter\n    prompt", 17, "Did you mean 'writer'?"),
        ("    model: writer\n    prompt", "    prompt", 15, "`model` is missing"),
        ("step: outline", "step: outlin", 21, "Did you mean 'outline'?"),
        ("Outline: {{ case.question }}", "{{ reply }}", 15, "cycle: reply needs outline needs reply"),
        (
            "failure: unsupported_claim",
            "failure: unsuported_claim",
            27,
            "has no route. Did you mean 'unsupported_claim'?",
        ),
        ("{{ passages }}", "{{ pasages }}", 18, "'pasages' is not defined. Did you mean 'passages'?"),
        ("Outline: {{ case.question }}", "{{ case.questoin }}", 14, "Did you mean 'question'?"),
        ("Outline: {{ case.question }}", "{{ case['expected'] }}", 14, "case.expected is hidden"),
        ("[case.question, passages]", "[case.expected]", 25, "case.expected is hidden"),
        ("hidden: [expected]", "hidden: [expectd]", 3, "Did you mean 'expected'?"),
        ("{{ outline }}", "{{ outline", 18, "not a valid template"),
        ("max_tokens: 300", "api_key_env: NO_SUCH_VARIABLE", 10, "NO_SUCH_VARIABLE is not set"),
        ("    price: {input: 1.0, output: 4.0}\n", "", 8, "price of 'my-writer' is not known"),
        ("trial: 0.05", "trial: 0.0001", 35, "smaller than one call's hold"),
        ("run: 5.00", "run: 0", 35, "smaller than one call's hold"),
        ("run: 5.00", "run: -1", 35, "greater than or equal to 0"),
        ("role: plan, ", "", 33, "needs a step with `role: plan`"),
        ("max: 80", "min: 100, max: 50", 20, "100"),
        ("kind: word_count, max: 80", "kind: tools_not_repeated", 20, "reply"),
        ("'^1\\.'", "'('", 21, "not a valid regular expression"),
        ("id: numbered", "id: brief", 21, "'brief' is used twice"),
        ("mode: repair", "name: again", 4, "'name' is given twice"),
        ('value: "{{ case.expected }}"', "value: {{ case.expected }}", 31, "must be in quotes"),
        ("mode: repair", "mode: a: b", 4, "not valid YAML"),
        ("cases.jsonl", "case.jsonl", 2, "Did you mean 'cases.jsonl'?"),
        ("policy.jsonl", "nowhere.jsonl", 13, "no such file"),
        ("max_tokens: 300", "params: {max_tokens: 9999}", 6, "cannot set `max_tokens`"),
    ],
)
def test_a_mistake_in_a_suite(project, provider, suite, right, wrong, line, said):
    assert right in suite
    project.write("suite.yaml", suite.replace(right, wrong))
    typed = project.type("run", "suite.yaml", "--json")
    assert (typed.status, typed.out, provider.requests) == (2, "", [])
    assert typed.err.startswith(f"Error: suite.yaml:{line}: ")
    assert said in typed.err.splitlines()[0]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "nothing.yaml"], "no such file"),
        (["run", "suite.yaml", "--trials", "0"], "trials"),
        (["run", "suite.yaml", "--limit", "0"], "limit"),
        (["run", "suite.yaml", "--budget", "nan"], "budget"),
        (["run", "suite.yaml", "--min-pass", "90"], "from 0 to 1"),
        (["run", "suite.yaml", "--concurency", "2"], "--concurrency"),
        (["show", "no-such-run"], "no run"),
        (["init", "gronded"], "Did you mean 'grounded'?"),
    ],
)
def test_a_mistake_in_a_command(project, provider, suite, words, said):
    project.write("suite.yaml", suite)
    typed = project.type(*words)
    assert (typed.status, typed.out, provider.requests) == (2, "", [])
    assert said in typed.err


def test_validate_prints_the_graph_the_routes_and_the_cost(project, provider, suite):
    project.write("suite.yaml", suite)
    plan = project.type("validate", "suite.yaml", "--json").json
    assert plan["steps"][2]["needs"] == ["outline", "passages"]
    assert plan["routes"]["incomplete_answer"] == "artifact x1 → plan x1 → escalate"
    assert 0 < plan["cost"]["least_usd"] < plan["cost"]["most_usd"] == 0.05
    assert "re_retrieve passages" in project.type("validate", "suite.yaml").out
    assert not provider.requests


def test_the_json_schema_takes_a_good_suite_and_refuses_unknown_keys(project, suite):
    validator = jsonschema.Draft202012Validator(project.type("schema").json)
    assert list(validator.iter_errors(YAML(typ="safe").load(suite))) == []
    assert not validator.is_valid(YAML(typ="safe").load(suite.replace("top_k", "topk")))


def test_versions_follow_what_they_cover(project, suite):
    def versions(text):
        project.write("suite.yaml", text)
        plan = project.type("validate", "suite.yaml", "--json").json
        return plan["contract_version"], plan["steps_version"]

    def changed(text):
        return tuple(now != was for now, was in zip(versions(text), before, strict=True))

    before = versions(suite)
    assert changed(suite.replace("run: 5.00", "run: 6")) == (False, False)
    assert changed(suite.replace("max: 80", "max: 81")) == (True, False)
    assert changed(suite.replace("Follow", "Use")) == (False, True)
    project.write("policy.jsonl", [{"id": "a", "text": "No refunds."}])
    assert changed(suite) == (False, True)
