"""The manual's examples run, and its references lead somewhere."""

import asyncio
import io
import json
import os
import re
import shlex
from pathlib import Path

import pytest
from aiohttp import web
from PIL import Image
from ruamel.yaml import YAML

import redraft
from redraft.cli.main import app
from redraft.planning.options import plan
from tests.engine import run_job
from tests.manual import ROOT, blocks
from tests.project import REPLY, judge
from tests.stand_in import Say, all_pass, in_turn
from tests.unit.test_evaluation_sets import RAGAS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def commands(page):
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [words[words.index("redraft") + 1 :] for words in lines if "redraft" in (words[:1] + words[2:3])]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_named_tests_and_commands_exist(page):
    text = page.read_text(encoding="utf-8")
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in sources] == []
    for words in commands(page):
        app.parse_args(words, exit_on_error=False)


def test_the_paths_that_the_manual_and_the_source_name_exist():
    internals = (ROOT / "docs/reference/internals.md").read_text(encoding="utf-8")
    paths = re.findall(r"`(\w+/[\w./]*)`", internals.replace("`build/`", ""))
    for folder in {path.partition("/")[0] for path in paths} - {"tests"} | {"benchmarks", "examples"}:
        for source in (ROOT / folder).rglob("*.py"):
            paths += re.findall(r"docs/[\w/-]+\.md", source.read_text(encoding="utf-8"))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_manual_lists_every_command_and_the_readme_every_page():
    table, readme = ((ROOT / page).read_text(encoding="utf-8") for page in ("docs/reference/commands.md", "README.md"))
    assert [name for name in app if not name.startswith("-") and not re.search(f"`{name}[` ]", table)] == []
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


CASE = {
    "id": "CASE",
    **dict.fromkeys(("question", "request", "expected", "answer", "output"), "Refund?"),
    "messages": [{"role": "user", "content": "Refund?"}],
    "photo": "photo.png",
    "amount": 5,
    "total": 9,
    "gold_ids": ["a"],
    "tests": "assert math.pi > 3",
    "rubric": ["Is it short?"],
}
PASSAGES = {"id": "passages", "kind": "search", "corpus": "policy.jsonl", "query": "{{ case.question }}"}
APP = "import pydantic\nclass Reply(pydantic.BaseModel):\n    amount: int\n"
SHOP = "def look_up(order: str):\n    return 1\ndef refund(order: str):\n    return 1\n"


@pytest.fixture
def beside(project, monkeypatch):
    """The files and keys that the examples take for granted. It writes a suite with an example's keys."""
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "APP_KEY", "ALERT_WEBHOOK"):
        monkeypatch.setenv(variable, "http://127.0.0.1:9/never-used")
    project.write("policy.jsonl", [{"id": "a", "text": "Refunds are given."}])
    for name in ("traces/one.jsonl", "logs/day/one.jsonl.gz"):
        project.write(name, [CASE | {"id": name}])
    project.write("extra.csv", "question,expected\nWhen?,now\n")
    project.write("app.py", APP + blocks("docs/reference/steps.md", "python")[0])
    project.write("rules.py", blocks("docs/reference/checks.md", "python")[0])
    project.write("shop.py", SHOP)
    project.write("index.py", "class retriever:\n    def retrieve(query): ...\n")
    project.write("saved.jsonl", [RAGAS[0]])
    made_up = f'AnthropicBedrock(api_key="made-up", base_url="{project.provider.url}", '
    project.write(
        "identities.py", blocks("docs/reference/models.md", "python")[0].replace("AnthropicBedrock(", made_up)
    )
    project.write("data/rates.csv", "rate\n1\n")
    Image.new("RGB", (8, 8)).save(project.folder / "photo.png")
    project.write("nursery.sql", "CREATE TABLE plants (plant TEXT)")
    project.write("agent.py", "def answer(question): ...\nprint('Yes.')")
    project.write("agent.mjs", blocks("docs/guides/metering.md", "js")[0])
    project.write("bin/node", "").chmod(0o755)  # `validate` looks for it, and no test runs it
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{project.folder / 'bin'}")
    project.write("mine.py", blocks("docs/guides/extending.md", "python")[0])
    project.write("test_solution.py", "def test_it():\n    import solution\n")

    def write(keys):
        models = {name: project.provider.model(name) for name in ("writer", "grader", "second", "third", "strong")}
        keys = {
            "steps": [PASSAGES, REPLY | {"id": "outline", "role": "plan"}, REPLY],
            "hidden": ["expected"],
            **keys,
            "models": models | keys.get("models", {}),
        }
        project.suite([CASE], **keys)

    return write


def fragments(page):
    """A block is some of a suite's keys, or else a list of steps."""
    parsed = [YAML(typ="safe").load(block) for block in blocks(page, "yaml")]
    return [each if isinstance(each, dict) else {"steps": each} for each in parsed if Path(page).name != "ci.md"]


@pytest.mark.parametrize("page", [page for page in PAGES if fragments(page)], ids=lambda page: page.name)
def test_every_suite_and_part_of_one_is_valid(project, beside, page):
    for keys in fragments(page):
        beside(keys)
        typed = project.type("validate", "suite.yaml")
        assert typed.status == 0, typed.err


def together(page, key, leaving_out=""):
    """One page's examples of one key, each under an id of its own."""
    found = [
        each
        for keys in fragments(page)
        for each in keys.get(key, ())
        if not leaving_out or leaving_out not in str(each)
    ]
    return [each | {"id": f"{each['id']}_{n}"} for n, each in enumerate(found)]


@pytest.mark.usefixtures("inline")
def test_the_examples_of_steps_checks_and_judges_run(project, provider, beside):
    provider.scripts = dict.fromkeys(("grader", "second", "third"), all_pass) | {"writer": '{"amount": 5}'}
    provider.scripts["grader"] = lambda seen: all_pass(seen).replace(
        '"warmth", "evidence": "", "verdict": "pass"', '"warmth", "evidence": "", "verdict": "3"'
    )
    provider.scripts["/ask"] = lambda _: web.json_response({"data": {"text": "Yes."}})
    steps = json.dumps(together("docs/reference/steps.md", "steps", leaving_out="search")).replace(
        "https://app.example.com", provider.url[:-3]
    )
    beside(
        {
            "steps": [PASSAGES, *json.loads(steps), REPLY],
            "checks": together("docs/reference/checks.md", "checks"),
            "judges": together("docs/reference/judges.md", "judges", leaving_out="entailment"),
            "routes": {"refused": {"attempts": 0, "then": "abstain"}},
        }
    )
    project.run()
    assert (project.trial()["outcome"], project.trial()["findings"]) == ("accepted", [])


def test_the_examples_of_kinds_run(project, beside):
    beside(*fragments("docs/guides/extending.md"))
    assert run_job(plan("suite.yaml"), project.folder).trial.finish.outcome == "accepted"


@pytest.mark.usefixtures("inline")
def test_the_commands_run_as_they_are_written(project, provider, beside, monkeypatch):
    """But for those that download a model, go on running or need many cases, which other tests start."""
    better = json.dumps({"reason": "", "better": "tie"})
    provider.scripts["grader"] = lambda seen: better if "<first-" in seen.text else all_pass(seen)
    provider.scripts["writer"] = in_turn(*[Say("No usage.", usage=False)] * 2, "A fine answer.")
    project.suite(2, name="support")
    project.run()
    uncertain = project.sql("SELECT call FROM calls WHERE suite = 'support' AND state = 'uncertain'")
    gold = {"checks": [{"id": "gold", "kind": "contains", "value": "fine"}]}
    keys = {"steps": [REPLY], "judges": [judge(id="faithful")], "holdout": gold}
    beside(keys | {"matrix": {"models.writer.max_tokens": [50, 60]}})
    placeholders = {"CALL": uncertain[0]["call"], "RUN": project.run()["runs"][0]["run"]}
    beside(keys)
    placeholders |= {name: project.run()["run"] for name in ("RUN_A", "RUN_B", "RUN_C")}
    project.type("export", "last", "--output", "baseline.jsonl")
    monkeypatch.setattr("webbrowser.open", lambda url: None)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    in_order = sorted(
        PAGES, key=lambda page: page.name in ("calibration.md", "experiments.md")
    )  # they change what `last` is
    for words in (words for page in in_order for words in commands(page)):
        if words[0] not in ("demo", "proxy", "serve", "deploy", "down", "tune", "improve") and not re.search(
            r"--pool| out\b(?!/\w+\.)", " ".join(words)
        ):
            typed = project.type(*(placeholders.get(word, word).removeprefix("/backups/") for word in words))
            assert typed.status == 0, (words, typed.err)


def test_the_examples_of_services_run(project, provider, monkeypatch):
    provider.scripts["gpt-6.1-terra"] = "Because."
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    project.suite()
    names = {}
    exec("".join(blocks("docs/guides/service.md", "python")), names)
    assert names["result"].outcome == "accepted"
    # The bundled price is for OpenAI's own address.
    models = f"models={{'m': {provider.model('gpt-6.1-terra')}}}, checks="
    exec(blocks("README.md", "python")[0].replace("checks=", models), names)

    async def ask():
        async with redraft.loop_of(names["answer"]):
            return await names["answer"]("Why?")

    assert asyncio.run(ask()) == "Because."


def test_the_example_of_tenants_runs(project):
    names = {}
    exec(blocks("docs/guides/tenants.md", "python")[0], names)
    redraft.loop_of(names["answer"]).close()
    assert names["reply"] == "Thank you for asking."


def test_the_python_examples_run(project, capsys):
    project.type("init", "logs")
    names = {}
    exec("".join(blocks("docs/reference/python.md", "python")), names)
    names["test_the_answer_holds"]()
    assert "3 of 6" in capsys.readouterr().out
