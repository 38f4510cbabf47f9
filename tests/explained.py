"""Runs with planted causes, and a scripted model that explains them."""

import re

from tests.project import RECORDED, SIGNED

RIGHT = {"id": "right", "kind": "contains", "value": "{{ case.gold }}"}
HELD_OUT = {"hidden": ["gold"], "holdout": {"checks": [RIGHT]}}
SORRY, GUESS = "Sorry, the system is down.", "It is probably somewhere else."
CAUSES = "Here they are:\n1. **Gives up**: It apologises and does not answer.\n2. Guesses: It is unsure of its answer."


def answers(sorry=0, guess=0, unsigned=0, count=60):
    """The first answers give up, the next guess, the next are right and unsigned, and the rest pass."""
    cases = []
    for n in range(count):
        gold = f"depot-{n}x"
        said = SORRY if n < sorry else GUESS if n < sorry + guess else f"It is at {gold}."
        ending = "" if sorry + guess <= n < sorry + guess + unsigned else " Regards"
        cases.append({"id": f"c{n}", "question": f"Where is parcel {n}?", "gold": gold, "answer": said + ending})
    return cases


def run_answers(project, cases, **keys):
    project.suite(cases, **{"steps": RECORDED, "checks": [SIGNED], "mode": "grade", **HELD_OUT, **keys})
    return project.run()["run"]


def conversation(*calls, reply="Done."):
    """Each call is a tool's name and its result."""
    messages = [{"role": "user", "content": "Please change my booking."}]
    for n, (name, result) in enumerate(calls):
        call = {"id": f"t{n}", "type": "function", "function": {"name": name, "arguments": f'{{"n": {n}}}'}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"t{n}", "content": result},
        ]
    return [*messages, {"role": "assistant", "content": reply}]


def analyst(seen):
    """Answers each of the three questions as a careful model would."""
    if "<notes>" in seen.text:
        return CAUSES
    if "Which of these faults" not in seen.text:
        return "It gave up." if SORRY in seen.text else "It guessed."
    shown = re.search(r"<transcript>(.*)</transcript>", seen.text, re.DOTALL)[1]
    number, quote = (1, SORRY) if SORRY in shown else (2, GUESS) if GUESS in shown else (0, "")
    return f'Fault: {number}\nQuote: "{quote}"'


def explained(project, *words, status=0):
    typed = project.type("explain", *words, "--json")
    assert typed.status == status, typed.err
    return typed.json


def cases_of(group):
    return {trial["case"] for trial in group["trials"]}


def ids(*span):
    return {f"c{n}" for n in range(*span)}
