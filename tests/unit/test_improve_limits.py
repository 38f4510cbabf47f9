"""What a rewritten prompt may not do, how its text is read, and how often a useless one is called better."""

import random
from pathlib import Path

import pytest

from redraft.contracts.candidate import Case
from redraft.contracts.errors import BadInput
from redraft.contracts.money import Amount
from redraft.contracts.suite import Suite
from redraft.experiments.improve.confirmation import confirmation
from redraft.experiments.improve.limits import Limits
from redraft.experiments.improve.report import Prompt
from redraft.experiments.improve.results import Result
from redraft.experiments.improve.rewriting import new_text
from redraft.experiments.improve.yaml_texts import with_text

OLD = "Answer {{ case.question }}{% for each in case.notes %} {{ each }}{% endfor %}"
LOOP = "{% for each in case.notes %} {{ each }}{% endfor %}"
SUITE = Suite.model_validate(
    {
        "name": "s",
        "hidden": ["gold", "label"],
        "cluster": "topic",
        "steps": [{"id": "reply", "kind": "template", "text": OLD}],
    }
)
CASES = [
    {"question": "Which ferry leaves Oban for Mull at dawn?", "gold": [["Isle of Lewis", 4711]], "label": "times"},
    {"question": "I am Ada Byron, ada.b@example.com", "gold": "Your code is ZX5E01 today.", "label": "times"},
    {"question": "Is it 7?", "gold": 7, "label": "times"},
    {"question": "Why?", "gold": "One two three four five six seven eight nine ten", "label": "times"},
]


def refusal(new, old=OLD, **where):
    prompt = Prompt(name="p", old=old, **(where or {"path": ("steps", 0, "text")}))
    cases = [Case(id=f"c{n}", fields=fields) for n, fields in enumerate(CASES)]
    return Limits(SUITE, [prompt], cases, max_growth=100).why_refused({"p": old}, prompt, new)


@pytest.mark.parametrize(
    ("new", "said"),
    [
        ("Briefly, {{case.question}}" + LOOP, None),
        ('Say {"a": {"b": 1} }. 7. Of `times`: {{ case.question }} {{ case.question }}' + LOOP, None),
        ("Answer" + LOOP, "leaves out {{case.question}}"),
        (OLD + "{{ case.gold }}", "adds {{case.gold}}"),
        (OLD + "{{ case['go' ~ 'ld'] }}", "adds {{case['go'~'ld']}}"),
        (OLD + "{{ case }}", "adds {{case}}"),
        (OLD + "{{ 7 * 7 }}", "adds {{7*7}}"),
        (OLD.replace("case.question", "case.question * 9999"), "adds {{case.question*9999}}"),
        (OLD + "{% if true %}x{% endif %}", "adds {%iftrue%}"),
        (OLD + LOOP, "repeats or reorders"),
        ("{# " + OLD + " #}", "adds {#"),
        ("{% raw %}" + OLD + "{% endraw %}", "adds {%"),
        ("{{ case.question }} {{ each }}{% for each in case.notes %}{% endfor %}", "moves a variable"),
        (OLD + " {{", "adds {{"),
        (OLD + " Say ISLE OF  LEWIS.", "copies the answer of case c0"),
        (OLD + " Say 4711.", "copies the answer of case c0"),
        (OLD + " two three four five six seven eight nine", "copies the answer of case c3"),
        (OLD + " Say code_zx5e01.", "copies the answer of case c1"),
        (OLD + " As for Ada Byron.", "copies the words of case c1"),
        (OLD + " Write to ada.b@example.com.", "copies the words of case c1"),
        (OLD + " Your code is needed today.", None),
        (OLD + " which ferry leaves Oban for Mull at dawn", "copies the words of case c0"),
        (OLD + "x" * 101, "characters"),
        (" " + OLD + "\n", "changes nothing"),
        ("", "is empty"),
    ],
)
def test_a_template_keeps_its_variables_and_gives_no_case_away(new, said):
    why = refusal(new)
    assert why is None if said is None else said in why


def test_a_tag_with_braces_in_a_string_cannot_be_extended():
    assert "adds" in refusal('{{ "}}" ~ case.gold ~ "}}" }}', old='Say {{ "}}" }}')


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("Answer {question}", "Briefly answer {question}", None),
        ("Answer {question}", "Answer {question} {question.__class__}", "adds"),
        ("Answer {question}", 'Answer {question} as {"a": 1}', "adds a '{'"),
        ("Answer $question", "Answer $question for $5", "adds a '$'"),
        ("Answer %(question)s", "Answer it", "leaves out"),
        ("Answer {{ question }}", "Answer {{ question }} {{ ''.__class__ }}", "adds"),
        ("Answer well.", "Answer {% include 'x'", "adds a '{%'"),
        ("Answer well.", 'Answer as {"a": 1}, for $5 or 5%.', None),
    ],
)
def test_a_text_for_the_users_code_keeps_whatever_that_may_fill_in(old, new, said):
    why = refusal(new, old, file="/p.txt", for_code=True)
    assert why is None if said is None else said in why


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("Sure:\n```text\nNew.\n```\nDone.", "New.\n"),
        ("````\nUse\n```sql\nSELECT 1\n```\nalways.\n````", "Use\n```sql\nSELECT 1\n```\nalways.\n"),
        ("```\nUse\n```sql\nSELECT 1\n```\nalways.\n```\nDone.", "Use\n```sql\nSELECT 1\n```\nalways.\n"),
        ("Old:\n```\nOld.\n```\nNew:\n```\nNew.\n```", None),
        ("New.", None),
    ],
)
def test_the_new_text_is_that_of_the_one_fence(answer, text):
    assert new_text(answer, "Old.\n") == text


KEYS = ("steps", 0, "prompt")


@pytest.mark.parametrize(
    ("old", "new", "written"),
    [
        ("- prompt:   Old   # why\n", "New é 🙂", '- prompt:   "New é 🙂"   # why\n'),
        ("- prompt:   Old   # why\n", "A\nB", '- prompt:   "A\\nB"   # why\n'),
        ("- prompt: 'Old'\n  id: a\n", "A\n\nB", "- prompt: |-\n    A\n\n    B\n  id: a\n"),
        ("- prompt: > # why\n    Old\n\n  id: a\n", "A\nB\n", "- prompt: | # why\n    A\n    B\n\n  id: a\n"),
        ("- {prompt: Old,\n  # why\n  id: a}\n", "A\n{B}", '- {prompt: "A\\n{B}",\n  # why\n  id: a}\n'),
    ],
)
def test_writing_a_prompt_changes_no_other_character(old, new, written):
    start, end = "---\n# top\nsteps:\n", "budget:\n      day: ~\n"
    assert with_text(start + old + end, Path("suite.yaml"), KEYS, new) == start + written + end


def test_a_json_suite_stays_json():
    source = '{\n\t"steps": [\n\t\t{\n\t\t\t"prompt": "Old"\n\t\t}\n\t]\n}\n'
    assert with_text(source, Path("suite.json"), KEYS, "A\n🙂") == source.replace("Old", "A\\n🙂")


@pytest.mark.parametrize("source", ["steps:\n- prompt: &p Old\ncheck: *p\n", "check: &p Old\nsteps:\n- prompt: *p\n"])
def test_a_prompt_that_a_check_shares_is_not_written(source):
    with pytest.raises(BadInput, match="shares that prompt"):
        with_text(source, Path("suite.yaml"), KEYS, "New")


@pytest.mark.parametrize(("clusters", "size"), [(30, 1), (200, 1), (25, 8)])
def test_a_useless_prompt_is_called_better_no_more_often_than_the_confidence_allows(clusters, size):
    """Each prompt is lucky or not with a whole cluster at a time. A two-sided 95% interval allows 2.5%."""
    chance, tests = random.Random(clusters), 400
    cases = [[Case(id=f"{c}-{n}", fields={"topic": c}) for n in range(size)] for c in range(clusters)]

    def results(ease):
        for members, share in zip(cases, ease, strict=True):
            is_right = chance.random() < share
            yield from (Result(case, True, is_right, is_right, True, 0, Amount(), "", ()) for case in members)

    better = 0
    for _ in range(tests):
        ease = [chance.random() for _ in cases]
        after = {each.case.id: each for each in results(ease)}
        better += confirmation(SUITE, ("a", "b"), list(results(ease)), after, False).is_better
    assert better <= 0.025 * tests
