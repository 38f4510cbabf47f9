"""A suite whose writer is right only when its prompt has a rule, and a rewriting model that can supply the rule."""

import re

from tests.stand_in import Say

RULE = "Give the code in full."
PROMPT = "Answer this: {{ case.question }}"
BETTER = f"{RULE}\nAnswer this: {{{{ case.question }}}}"
GOLD = {"id": "gold", "kind": "contains", "value": "{{ case.gold }}"}
# A call of the writer costs $0.001, whatever its prompt.
PRICE, USAGE = {"input": 0, "output": 10}, {"prompt_tokens": 10, "completion_tokens": 100}


def number(seen):
    return int(re.search(r"item (\d+)", seen.text)[1])


def gold(n):
    return f"code{n * 7919}x"


def cases(count):
    return [{"id": f"q{n}", "question": f"What is the code of item {n}?", "gold": gold(n)} for n in range(count)]


def writer(seen):
    """Without the rule it gets one case in four right. With it, all but those: so the rule breaks some."""
    n = number(seen)
    is_right = n % 16 != 0 if RULE in seen.text else n % 4 == 0
    return Say(f"It is {gold(n)}." if is_right else "It is some code.", usage=USAGE)


def fenced(text):
    return Say(f"Here it is.\n```text\n{text}\n```\nGood luck.", usage=USAGE)


def write_suite(project, rows=48, prompt=PROMPT, coach=BETTER, writes=writer, **keys):
    provider = project.provider
    provider.scripts |= {"writer": writes, "coach": coach if callable(coach) else lambda _: fenced(coach)}
    models = {name: provider.model(name, price=PRICE) for name in ("writer", "coach")}
    step = {"id": "reply", "kind": "model", "model": "writer", "prompt": prompt}
    usual = {"models": models, "steps": [step], "hidden": ["gold"], "holdout": {"checks": [GOLD]}}
    project.suite(cases(rows) if isinstance(rows, int) else rows, **(usual | keys))


def improved(project, *flags, status=0):
    begin = () if "--resume" in flags else ("suite.yaml", "--model", "coach")
    budget = () if {"--budget", "--resume"} & set(flags) else ("--budget", 5)
    typed = project.type("improve", *begin, *budget, *flags, "--json")
    assert typed.status == status, typed.err
    return typed.json if typed.out else typed
