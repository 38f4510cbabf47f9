import re

from redraft import Evidence, Observation

POLICY = """\
Delivery takes 3 working days. It costs 4 pounds, and is free for orders of 50 pounds or more.
Unused goods can be returned within 30 days. A refund takes 5 working days.
The help desk is open from 9 to 17, Monday to Friday."""


def states_known_figures(text: str, question: str) -> list[Observation]:
    known = set(re.findall(r"\d+", f"{POLICY} {question}"))
    return [
        Observation(
            passed=False,
            expected="only figures that the policy or the question states",
            observed=f"the figure {found[0]}",
            evidence=Evidence.span(text, *found.span()),
        )
        for found in re.finditer(r"\d+", text)
        if found[0] not in known
    ]
