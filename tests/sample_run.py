"""A small run with a trial of each kind, for the tests of pages and reviews."""

from tests.project import REPLY, SIGNED, judge
from tests.stand_in import verdict_on, verdicts

HOSTILE = "<img src=x onerror=document.title='ran'></textarea></script>{{ 7*7 }}\u202e"
REPLIES = {
    "fine": "All is well. Regards",
    "mended": "All is well.",
    "rude": "Go away. Regards",
    "curt": "Go away now. Regards",
    "markup": f"Go away {HOSTILE} Zounds. Regards",
    "wrong": "Bye. Regards",
}


def writer(seen):
    case = seen.text.split()[0]
    if "apologise" in seen.text:
        return "Sorry. Regards"
    return "All is very well. Regards" if case == "mended" and seen.is_repair else REPLIES[case]


def grader(seen):
    is_rude = "Go away" in seen.output
    return verdicts(
        verdict_on("polite", "fail", "Go away", explanation="It is rude.") if is_rude else verdict_on("polite")
    )


def write_suite(project, cases=tuple(REPLIES), **keys):
    project.provider.scripts = {"writer": writer, "grader": grader}
    project.write("corpus.jsonl", [{"id": "a", "text": "fine mended rude curt markup wrong"}])
    project.suite(
        [{"id": name, "question": name, "about": HOSTILE} for name in cases],
        steps=[
            {"id": "passages", "kind": "search", "corpus": "corpus.jsonl", "query": "{{ case.question }}"},
            REPLY | {"prompt": "{{ case.question }} {{ passages }}"},
        ],
        checks=[SIGNED],
        judges=[judge({"id": "polite", "ask": "Is it polite?", "failure": "policy_violation"})],
        holdout={"checks": [SIGNED | {"id": "gold", "value": "Bye", "negate": True, "failure": "wrong_result"}]},
        budget={"run": 1},
        **keys,
    )


def seq_of(project, run, case):
    return project.sql(f"SELECT seq FROM trials WHERE run = '{run}' AND case_id = '{case}'")[0]["seq"]
