"""What a run says and refuses when the system under test has changed."""

from tests.project import REPLY, git, judge
from tests.stand_in import all_pass, fault, in_turn

APP = "from pathlib import Path\ndef answer(ctx):\n    return Path('prompts/a.txt').read_text()"


def test_from_names_the_changed_steps_and_pays_only_for_verdicts_that_could_differ(project, provider):
    outline, held_out = REPLY | {"id": "outline"}, {"judges": [judge({"id": "true", "ask": "True?"}, id="truth")]}
    project.suite(2, steps=[outline, REPLY], judges=[judge()], holdout=held_out)
    first = project.run()
    assert (first["changed_steps"], first["spend"]["calls"]) == ([], 8)

    steps = [outline, REPLY | {"prompt": "Be brief: {{ case.question }}"}]
    project.suite(2, steps=steps, judges=[judge()], holdout=held_out)
    typed = project.type("run", "suite.yaml", "--from", "last")
    assert f"Step 'reply' has changed since its outputs in run {first['run']} were made" in " ".join(typed.err.split())
    assert ("Changed steps" in typed.out, len(provider.requests)) == (True, 8)

    project.suite(2, steps=steps, judges=[judge({"id": "good", "ask": "Is it kind?"})], holdout=held_out)
    third = project.run("--from", "last")
    assert (third["changed_steps"], third["spend"]["calls"], third["spend"]["cached_calls"]) == (["reply"], 2, 2)
    assert ["Is it kind?" in seen.text for seen in provider.requests[8:]] == [True, True]


def test_resume_refuses_an_edited_declared_file_and_warns_of_other_changes_in_git(project, provider, visitor):
    project.write("app.py", APP)
    project.write("prompts/a.txt", "one")
    project.write("notes.txt", "one")
    provider.scripts["grader"] = in_turn(fault(400), all_pass)
    step = {"id": "reply", "kind": "python", "function": "app:answer", "files": "prompts/*.txt"}
    project.suite(steps=[step], judges=[judge()])
    git("init")
    git("add", ".")
    git("commit", "-m", "First")
    commit, summary = git("rev-parse", "HEAD"), project.run(status=3)
    assert summary["git"] == {"commit": commit, "clean": True, "changes": None}
    assert f"commit {commit[:10]}" in project.type("show", "last").out
    assert f"commit {commit[:10]}" in visitor.page(f"/runs/{summary['run']}")

    project.write("prompts/a.txt", "two")
    refused = project.type("resume", "last")
    assert (refused.status, "prompts/*.txt" in refused.err, len(provider.requests)) == (2, True, 1)

    project.write("prompts/a.txt", "one")
    project.write("notes.txt", "two")
    resumed = project.type("resume", "last")
    assert (resumed.status, "with uncommitted changes" in " ".join(resumed.err.split())) == (0, True)
