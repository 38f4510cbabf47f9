"""What Python gets of a run's trials."""

from types import SimpleNamespace

from redraft.analysis.summary import summary
from redraft.analysis.trials import with_details
from tests.engine import run_alone
from tests.project import judge
from tests.stand_in import after, all_pass, in_turn


def test_a_result_has_its_inputs_verdicts_latency_and_data_and_shows_as_a_table(tmp_path, provider):
    provider.scripts = {"writer": in_turn("no", after(0.05, '{"note": "<b>yes"}')), "grader": all_pass}
    check = {"id": "agrees", "kind": "contains", "value": "yes"}
    holdout, cases = {"checks": [check | {"id": "gold"}]}, [{"id": "a", "question": "Well?", "expected": "yes"}]
    keys = {"checks": [check], "judges": [judge()], "holdout": holdout, "hidden": ["expected"]}
    reader = SimpleNamespace(rows=run_alone(tmp_path, provider, cases=cases, **keys).rows)
    (result,) = results = with_details(reader, "r")

    assert (result.inputs, result.data) == ({"id": "a", "question": "Well?"}, {"note": "<b>yes"})
    assert [(each.round, each.check, each.status, each.held_out) for each in result.verdicts] == [
        (1, "agrees", "fail", False),
        (2, "agrees", "pass", False),
        (2, "quality.good", "pass", False),
        (2, "gold", "pass", True),
    ]
    assert result.seconds >= 0.05
    frame = results.to_frame()
    assert frame.loc[0, ["inputs.question", "outcome", "verdicts.agrees"]].tolist() == ["Well?", "accepted", "pass"]
    assert ("&lt;b&gt;yes" in results._repr_html_(), "<b>" in result._repr_html_()) == (True, False)
    assert "100.0%" in summary(reader, "r")._repr_html_()
