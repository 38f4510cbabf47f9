import re

from redraft import Observation

IN_WORDS = re.compile(r"£?(\d+(?:\.\d\d)?) pounds?\b")


def prices(text: str) -> Observation:
    found = IN_WORDS.search(text)
    return Observation(
        passed=not found,
        expected="prices written like £5",
        observed=found[0] if found else "no other form",
        fix=IN_WORDS.sub(r"£\1", text),
    )
