"""What built-in checks tell a repair, and what they must keep from it."""

import asyncio
import json
from dataclasses import replace

from tests.checks import check, subject
from tests.unit.test_checks_fixes import against

CODE = """
def pair(a, b):
    return [a, b]

def first(items, at):
    unused = 1
    return items[at]

def root(x):
    return math.sqrt(x)
"""


def test_a_failing_test_gives_its_call_with_what_came_of_it(tmp_path):
    told = {
        "pair(1, 2) == (1, 2)": [
            "`pair(1, 2)` returned [1, 2], and must return (1, 2). The type must be tuple, not list."
        ],
        "[2, 1] == pair(1, 2)": ["`pair(1, 2)` returned [1, 2], and must return [2, 1]. Only the order differs."],
        "pair(1, 2) == reference()": ["`pair(1, 2)` returned [1, 2]."],
        "first([7], 3) == 7": ["`first([7], 3)` raised IndexError at `return items[at]`, where items = [7], at = 3."],
        "root(4) == 2": [
            "`root(4)` raised NameError at `return math.sqrt(x)`, where x = 4.",
            "`math` needs `import math`.",
        ],
        "Pair(1, 2)": ["The code defined `pair(a, b)`, `first(items, at)`, `root(x)`. The tests use the name `Pair`."],
    }
    rule = check("unit_tests", tests=[f"assert {test}" for test in told], setup="def reference(): return 'GOLD'")
    seen = asyncio.run(rule.evaluate(replace(subject(CODE), resource=tmp_path)))
    assert [list(each.facts) for each in seen] == list(told.values())


def test_a_schema_says_what_it_allows():
    towns = [f"Town number {n}" for n in range(300)] + ["Zurich"]
    schema = {
        "properties": {
            "town": {"$ref": "#/$defs/town"},
            "day": {"type": "string", "format": "date", "description": "Due"},
        },
        "required": ["day"],
        "$defs": {"town": {"enum": towns}},
    }
    (town,), day = (seen.facts for seen in against(schema, {"town": "Zürich"}))
    assert town.startswith('$.town must be one of "Zurich", ')
    assert town.endswith(f" and {301 - sum(json.dumps(name) in town for name in towns)} more.")
    assert day == ("$.day must be a string, in the format YYYY-MM-DD.", "$.day is for: Due")
    nested = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}, "next": {"$ref": "#"}}}
    assert (
        against(nested, "no idea")[0]
        .facts[0]
        .startswith(
            'The JSON must be an object, with the keys "n" (optional; an integer, at least 1), "next" (optional; an'
        )
    )
