"""`redraft improve`, through real runs: the search, its budget, the confirming cases, and what is written."""

import asyncio
import os
import re
import signal
import sys
import threading
import time

import pytest

import redraft
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import StopRun
from redraft.tuning import write_improvement
from tests.improving import BETTER, GOLD, PROMPT, RULE, cases, fenced, gold, improved, number, write_suite, writer
from tests.project import wait_until
from tests.stand_in import Say, fault, in_turn

pytestmark = pytest.mark.usefixtures("inline")


def cases_of(project, run):
    return {row["id"] for row in project.sql(f"SELECT id FROM cases WHERE run = '{run}'")}


def listed(project):
    (row,) = [line for line in project.type("list").out.splitlines() if project.name in line]
    return row


def shown_to_coach(provider):
    return {f"q{n}" for seen in provider.asked("coach") for n in re.findall(r"item (\d+)", seen.text)}


def test_it_finds_the_rule_confirms_it_on_unseen_cases_and_writes_only_the_prompt(project, provider, visitor):
    write_suite(project, coach=in_turn(fenced("Answer this."), fenced(BETTER)))
    path = project.folder / "suite.yaml"
    path.write_text(before := "# Our suite.\n" + path.read_text())
    found = improved(project, "--generations", 2)

    assert (found["conclusion"], found["changes"]) == ("better", {"steps.reply.prompt": BETTER})
    assert [each["refusal"] for each in found["generations"]] == ["leaves out {{case.question}}", None]
    first, second = (seen.text for seen in provider.asked("coach"))
    assert re.search(r"item (\d+)\?\nOutput: It is some code.\nFailed gold \| Expected: .*code\d+x", first)
    assert "refused, since it leaves out {{case.question}}" in second
    tested = found["confirmation"]
    unseen = cases_of(project, tested["after"]["run"])
    assert len(unseen) == tested["cases"] == 24 and not unseen & shown_to_coach(provider)
    assert set(tested["mended"]) == {case for case in unseen if int(case[1:]) % 4}
    assert set(tested["broken"]) == {case for case in unseen if int(case[1:]) % 16 == 0}
    assert tested["gain"]["low"] > 0
    assert found["usd"] == pytest.approx(0.001 * len(provider.requests))
    assert not [seen.text for seen in provider.asked("writer") if re.search(r"code\d+x", seen.text)]
    assert path.read_text() == before
    assert "finished" in listed(project)

    page = visitor.page(f"/improvements/{found['improvement']}")
    assert RULE in page and "The new prompts are better" in page and f"{len(tested['mended'])} cases mended" in page
    assert f"/improvements/{found['improvement']}" in visitor.page("/")

    calls = len(provider.requests)
    typed = project.type("improve", "--resume", found["improvement"], "--write")
    assert f"+{RULE}" in typed.out and "Mended: q" in typed.out and len(provider.requests) == calls
    suite = redraft.load_suite(path).suite
    assert (suite.steps[0].prompt, path.read_text().startswith("# Our suite.\n")) == (BETTER, True)
    again = project.type("improve", "--resume", found["improvement"], "--write")
    assert (again.status, "in place already" in again.out) == (0, True)
    path.write_text(before.replace("Answer this", "Answer that"))
    again = project.type("improve", "--resume", found["improvement"], "--write")
    assert (again.status, "has changed since it was tested" in again.err) == (2, True)
    assert project.type("show", "last", "--json").json["run"] == found["improvement"]


def test_a_prompt_that_fits_only_the_development_cases_is_not_better_and_is_not_written(project, provider):
    write_suite(project)
    unseen = set()

    def overfitted(seen):
        is_confirming = project.sql(f"FROM runs WHERE suite = '{project.name}' AND spec.group.name = '\"confirm\"'")
        unseen.update([number(seen)] if is_confirming else [])
        return Say("It is some code.") if is_confirming and number(seen) % 4 else writer(seen)

    provider.scripts["writer"] = lambda seen: asyncio.to_thread(overfitted, seen)
    before = (project.folder / "suite.yaml").read_text()
    found = improved(project, "--generations", 1, "--write")
    assert (found["conclusion"], len(unseen), bool(found["changes"])) == ("no_gain_shown", 24, True)
    assert (project.folder / "suite.yaml").read_text() == before


def test_the_repairs_that_a_prompt_saves_are_counted_against_its_length(project, provider):
    price = {"input": 1, "output": 1}
    models = {name: provider.model(name, price=price) for name in ("writer", "coach")}
    write_suite(project, checks=[{"id": "full", "kind": "regex", "pattern": r"code\d+x"}], models=models)
    provider.scripts["writer"] = lambda seen: gold(number(seen)) if RULE in seen.text or seen.is_repair else "Some."
    tested = improved(project)["confirmation"]
    before, after = tested["before"], tested["after"]
    assert (before["right_at_once"], before["right"], before["repairs"]) == (0, 24, 24)
    assert (after["right_at_once"], after["right"], after["repairs"]) == (24, 24, 0)
    assert 0 < after["usd"] < before["usd"] and len(provider.asked("coach")) == 1


def test_a_gain_at_once_that_is_lost_after_repairs_is_not_better(project, provider):
    write_suite(project, rows=64, checks=[{"id": "full", "kind": "regex", "pattern": r"code\d+x"}])

    def confident(seen):
        if RULE in seen.text:
            return gold(number(seen)) if number(seen) % 2 else "code0000x"
        return gold(number(seen)) if seen.is_repair else "Some."

    provider.scripts["writer"] = confident
    found = improved(project, "--generations", 1)
    assert (found["confirmation"]["gain"]["low"] > 0, found["conclusion"]) == (True, "no_gain_shown")


def test_a_search_that_runs_out_leaves_enough_to_confirm(project, provider):
    write_suite(project, coach=lambda _: fenced(f"{BETTER}\nTry {len(provider.asked('coach'))}."))
    found = improved(project, "--budget", 0.125, "--generations", 50)
    assert (found["conclusion"], found["confirmation"]["cases"]) == ("better", 24)
    assert "The budget ended the search" in found["warnings"][0] and len(provider.requests) <= 125
    assert "finished" in listed(project)


def test_a_budget_with_no_room_for_a_search_says_so_and_a_resume_pays_for_nothing_twice(project, provider):
    write_suite(project)
    typed = improved(project, "--budget", 0.06, "--generations", 1, status=3)
    (command,) = re.findall(r"redraft improve (--resume \S+ --budget 0.12)", typed.err)
    assert "too small to try a rewrite" in typed.err and len(provider.requests) <= 60
    assert improved(project, *command.split())["conclusion"] == "better"
    assert len({seen.text for seen in provider.requests}) == len(provider.requests)


@pytest.mark.parametrize("calls", [60, 85], ids=["searching", "confirming"])
def test_a_killed_improvement_goes_on_without_paying_twice(project, provider, calls):
    write_suite(project)
    is_held, is_killed = threading.Event(), threading.Event()

    async def hanging(seen):
        if len(provider.requests) >= calls and not is_killed.is_set():
            is_held.set()
            await asyncio.to_thread(is_killed.wait, 60)
        return writer(seen)

    provider.scripts["writer"] = hanging
    flags = ("--model", "coach", "--budget", 5, "--generations", 1, "--concurrency", 1)
    child = project.spawn("improve", "suite.yaml", *flags)
    assert is_held.wait(90)
    child.kill()
    child.wait()
    is_killed.set()
    wait_until(lambda: not project.sql(f"FROM runs WHERE suite = '{project.name}' AND status = 'running'"))
    (first,) = project.sql(f"SELECT min(spec.group.id ->> '$') AS id FROM runs WHERE suite = '{project.name}'")
    assert project.type("resume", first["id"], "--json").json["conclusion"] == "better"
    # 48 with the old prompt, one rewrite, 48 with the new, and again the one call that was in flight.
    assert (len(provider.requests), len({seen.text for seen in provider.requests})) == (98, 97)


@pytest.mark.parametrize("how", ["signal", "requested"])
def test_a_stop_during_a_call_that_ends_in_time_stops_the_whole_improvement(project, provider, visitor, how):
    def stopping(seen):
        if how == "signal":
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)
        else:
            (running,) = project.sql(f"SELECT id FROM runs WHERE suite = '{project.name}' AND status = 'running'")
            with HomeClient() as client:
                client.perform(StopRun(run=running["id"]))
        return fenced(BETTER)

    write_suite(project, coach=lambda seen: asyncio.to_thread(stopping, seen))
    typed = improved(project, "--generations", 1, "--write", status=3)
    (first,) = re.findall(r"--resume (\S+)", typed.err)
    assert len(provider.requests) == 49 and "has not concluded" in visitor.page(f"/improvements/{first}")
    assert (improved(project, "--resume", first)["conclusion"], len(provider.asked("coach"))) == ("better", 1)


def test_cases_that_a_model_has_learnt_from_never_confirm_a_later_improvement(project, provider):
    write_suite(project, rows=64)
    earlier = improved(project, "--confirm", 0.25, "--generations", 1)
    later = improved(project, "--confirm", 0.75, "--generations", 1, "--seed", 3)
    unseen = [cases_of(project, each["confirmation"]["after"]["run"]) for each in (earlier, later)]
    assert unseen[0] == unseen[1] and not unseen[1] & shown_to_coach(provider)
    warnings = " ".join(later["warnings"])
    assert "32 cases could not be kept unseen" in warnings and "have tested 1 earlier improvement" in warnings


def test_copies_of_a_case_stay_on_one_side_and_count_as_one(project, provider):
    write_suite(project, rows=[case | {"id": f"{case['id']}-{n}", "note": n} for case in cases(8) for n in range(8)])
    found = improved(project, "--generations", 1)
    assert (found["conclusion"], found["unseen_cases"], provider.asked("coach")) == ("too_few_cases", 32, [])


def test_too_few_failures_to_show_a_gain_cost_no_search(project, provider):
    write_suite(project, rows=8)
    found = improved(project, "--write")
    assert (found["conclusion"], found["changes"], len(provider.requests)) == ("too_few_cases", {}, 8)


def test_errors_with_the_old_prompt_make_no_gain_and_a_resume_tries_them_again(project, provider):
    write_suite(project)
    provider.scripts["writer"] = lambda seen: (
        fault(400) if RULE not in seen.text and number(seen) % 4 == 1 else writer(seen)
    )
    found = improved(project, "--generations", 1, status=3)
    assert found["errors"] and found["confirmation"]["cases"] == 24 - found["errors"]
    assert not [case for case in found["confirmation"]["mended"] if int(case[1:]) % 4 == 1]
    provider.scripts["writer"] = writer
    again = improved(project, "--resume", found["improvement"])
    assert (again["errors"], again["confirmation"]["cases"], again["generations"]) == (0, 24, found["generations"])


def test_a_search_that_tried_nothing_says_so(project):
    write_suite(project, coach="Answer {{ case.gold }}")
    typed = project.type("improve", "suite.yaml", "--model", "coach", "--budget", 1, "--generations", 2, "--write")
    assert "every rewrite was refused" in typed.out and "it adds {{case.gold}}" in " ".join(typed.out.split())


def test_a_rewriting_model_that_breaks_is_no_verdict_on_the_prompts(project, provider):
    write_suite(project, coach=in_turn(fault(400, "too long"), Say("```\nAnswer", finish="length"), fenced(BETTER)))
    typed = improved(project, "--generations", 2, status=3)
    assert "could not rewrite" in typed.err and "too long" in typed.err
    found = improved(project, "--resume", "last")
    assert found["conclusion"] == "better" and "cut off" in found["generations"][0]["refusal"]


@pytest.mark.parametrize(("keys", "is_told"), [({}, True), ({"reveal": False}, False)])
def test_the_model_is_told_a_cases_label_unless_the_check_forbids_it(project, provider, keys, is_told):
    write_suite(project, rows=24, coach=PROMPT, holdout={"checks": [GOLD | {"kind": "label"} | keys]})
    improved(project, "--generations", 1)
    assert bool(re.search(r"Failed gold.*code\d+x", provider.asked("coach")[0].text)) == is_told


def test_without_findings_the_model_sees_all_the_prompts_and_no_case(project, provider):
    write_suite(project, steps=[STEP | {"system": "You know the codes."}])
    found = improved(project, "--no-findings", "--generations", 1, "--prompts", "steps.reply.prompt")
    (asked,) = (seen.text for seen in provider.asked("coach"))
    assert (found["conclusion"], "> You know the codes." in asked) == ("better", True)
    assert not shown_to_coach(provider) and "Failed" not in asked


def test_a_python_steps_argument_is_rewritten_from_python(project, provider):
    project.write(
        "app.py",
        "import redraft\n"
        "def answer(context: redraft.StepContext, question, instructions, style):\n"
        "    return context.ask('writer', instructions.format(question=question))\n",
    )
    arguments = {"question": "{{ case.question }}", "instructions": "Answer this: {question}", "style": "brief"}
    step = {"id": "reply", "kind": "python", "function": "app:answer", "arguments": arguments}
    better = f"{RULE} Answer this: {{question}}"
    write_suite(project, steps=[step], coach=in_turn(fenced(better + " {question.__class__}"), fenced(better)))
    found = redraft.improve("suite.yaml", model="coach", budget=5, generations=2)
    assert (found.conclusion, found.changes) == ("better", {"steps.reply.arguments.instructions": better})
    assert write_improvement(found) == [project.folder / "suite.yaml"]
    assert redraft.load_suite("suite.yaml").suite.steps[0].arguments == arguments | {"instructions": better}


def with_a_prompt_file(project, opened):
    project.write("prompts/reply.txt", "Answer this: $question\n")
    project.write(
        "app.py",
        f"from pathlib import Path\nfrom string import Template\nTEXT = {opened}.read_text()\n"
        "def answer(context):\n"
        "    return context.ask('writer', Template(TEXT).substitute(question=context.case['question']))\n",
    )
    step = {"id": "reply", "kind": "python", "function": "app:answer", "files": ["prompts/*.txt"]}
    write_suite(project, steps=[step], coach=f"{RULE} Answer this: $question")
    return project.folder / "prompts/reply.txt"


@pytest.mark.parametrize(
    "opened", ["Path('prompts/reply.txt')", "(Path(__file__).resolve().parent / 'prompts/reply.txt')"]
)
def test_a_prompt_in_a_file_is_tried_in_a_copy_and_written_only_when_asked(project, provider, opened):
    path, edited_at = with_a_prompt_file(project, opened), set()
    provider.scripts["writer"] = lambda seen: edited_at.add(path.stat().st_mtime_ns) or writer(seen)
    found = improved(project, "--generations", 1)
    assert (found["conclusion"], list(found["changes"])) == ("better", ["steps.reply.files.prompts/reply.txt"])
    assert (path.read_text(), edited_at) == ("Answer this: $question\n", {path.stat().st_mtime_ns})
    assert project.run("--limit", 2)["pass_rate"]["k"] == 1  # the copy's module is not left in the original's place
    improved(project, "--resume", found["improvement"], "--write")
    assert path.read_text() == f"{RULE} Answer this: $question\n"


def test_a_prompt_file_in_a_package_above_the_suite_is_tried(project, provider):
    project.write("pyproject.toml", "")
    project.write("desk_app/__init__.py", "")
    path = project.write("desk_app/prompt.txt", "Answer this: {}")
    project.write(
        "desk_app/bot.py",
        "from pathlib import Path\ndef answer(context):\n"
        "    text = (Path(__file__).parent / 'prompt.txt').read_text()\n"
        "    return context.ask('writer', text.format(context.case['question']))\n",
    )
    step = {"id": "reply", "kind": "python", "function": "desk_app.bot:answer", "files": ["../desk_app/prompt.txt"]}
    write_suite(project, steps=[step], coach=f"{RULE} {{}}", cases="../cases.jsonl")
    project.write("evals/suite.yaml", (project.folder / "suite.yaml").read_text())
    assert write_improvement(redraft.improve("evals/suite.yaml", model="coach", budget=5, generations=1)) == [path]


def test_a_confined_program_is_given_the_new_text_of_its_prompt_file(project):
    project.write("prompt.txt", "Say the word.")
    project.write("agent.py", "print(open('prompt.txt').read())")
    step = {
        "id": "reply",
        "kind": "command",
        "command": [sys.executable, "agent.py"],
        "files": ["prompt.txt"],
        "cost": 0,
    }
    write_suite(project, rows=12, steps=[step], coach=RULE, holdout={"checks": [GOLD | {"value": RULE}]})
    assert improved(project, "--generations", 1)["conclusion"] == "better"


def test_code_that_opens_its_prompt_by_a_fixed_path_is_told_so(project, provider):
    with_a_prompt_file(project, f"Path({str(project.folder / 'prompts/reply.txt')!r})")
    assert "by a fixed path" in improved(project, status=2).err and not provider.requests


def test_forgetting_a_tenant_removes_the_questions_that_quoted_it(project, own_home):
    write_suite(project, rows=[case | {"who": f"t{n % 2}"} for n, case in enumerate(cases(48))], tenant="who")
    improved(project, "--generations", 1)
    assert project.type("forget", "--tenant", "t1", "--yes").status == 0
    left = project.sql("SELECT fields::VARCHAR AS text FROM cases UNION ALL SELECT request::VARCHAR FROM calls")
    assert {int(n) % 2 for row in left for n in re.findall(r"item (\d+)", row["text"] or "")} == {0}


STEP = {"id": "reply", "kind": "model", "model": "writer", "prompt": PROMPT}
REFERENCE = {"id": "wanted", "kind": "model", "model": "writer", "prompt": "Say what is wanted for {{ case.question }}"}


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        ({}, ("--model", "coch", "--budget", 1), "Did you mean 'coach'"),
        ({}, ("--model", "coach"), "needs a budget"),
        ({}, ("--budget", 1), "Give --model"),
        ({}, ("--model", "coach", "--budget", 1, "--generations", 0), "generations"),
        ({}, ("--model", "coach", "--budget", 1, "--confirm", 1), "between 0 and 1"),
        ({}, ("--model", "coach", "--budget", 1, "--prompts", "holdout.checks.gold.value"), "no prompt"),
        ({"store": "failures"}, None, "store: all"),
        ({"steps": [STEP | {"repeatable": False}]}, None, "cannot run again"),
        ({"steps": [STEP | {"recorded": "question"}]}, None, "Remove `recorded`"),
        ({"steps": [STEP | {"system": "Be exact. " * 100}]}, None, "too few to write steps.reply.system"),
        ({"matrix": {"steps.reply.prompt": [PROMPT, BETTER]}}, None, "would have no effect"),
        (
            {"steps": [REFERENCE, STEP], "holdout": {"checks": [GOLD | {"value": "{{ wanted }}"}]}},
            ("--model", "coach", "--budget", 1, "--prompts", "steps.wanted.prompt"),
            "no prompt 'steps.wanted.prompt' that may be rewritten",
        ),
    ],
)
def test_what_cannot_be_improved_is_refused_before_any_call(project, provider, keys, flags, said):
    write_suite(project, **keys)
    typed = project.type("improve", "suite.yaml", *(flags or ("--model", "coach", "--budget", 1)))
    assert (typed.status, said in " ".join(typed.err.split()), provider.requests) == (2, True, []), typed.err


def test_explain_shows_no_secret_reference_and_proposes_no_case_s_answer(project, provider):
    def reader(seen):
        if "<notes>" in seen.text:
            return f"1. Vague: it does not give {gold(1)}"
        return "Fault: Vague\nQuote: It is some code." if "some code" in seen.text else "Fault: none"

    rows = [case | {"note": "PRIVATE"} for case in cases(48)]
    write_suite(project, rows, coach=reader, hidden=["gold", "note"], holdout={"checks": [GOLD | {"reveal": False}]})
    found = redraft.explain(project.run()["run"], model="coach", budget=1)
    wrong = [seen.text for seen in provider.asked("coach") if "some code" in seen.text]
    assert wrong and not re.search(r"PRIVATE|code\d+x", " ".join(text.partition("<transcript>")[2] for text in wrong))
    (criterion,) = [each.suite_text for each in found.proposals if each.kind == "criterion"]
    assert "does not give" in criterion and gold(1) not in criterion
