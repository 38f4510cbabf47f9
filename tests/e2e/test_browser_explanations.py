"""The page of an explanation, in headless Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.browser import go, needs_chromium
from tests.explained import SORRY, analyst, answers, explained, ids, run_answers

pytestmark = [needs_chromium, pytest.mark.usefixtures("inline")]

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_cause_opens_its_trials_which_become_cases(project, page, visitor):
    project.provider.scripts["grader"] = analyst
    before = run_answers(project, answers(count=24))
    cases = [case | {"answer": MARKUP + case["answer"]} for case in answers(sorry=10, unsigned=3, count=24)]
    run = run_answers(project, cases)
    go(page, project, f"/runs/{run}")
    page.get_by_role("link", name="Explain").click()
    expect(page.locator("main")).to_contain_text("13 of 24 trials failed")
    expect(page.locator("main")).to_contain_text(MARKUP + SORRY)
    assert page.locator("main img").count() == 0
    worn = f"FROM documents WHERE kind = 'seen' AND key = '{project.name}'"
    assert [len(json.loads(row["body"])["cases"]) for row in project.sql(worn)] == [3]

    page.get_by_role("link", name="Fails held-out right").click()
    expect(page.locator("a.line")).to_have_count(10)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert {json.loads(line)["id"] for line in download.value.path().read_text().splitlines()} == ids(10)
    expect(page.get_by_role("status")).to_have_text("10 cases from 10 trials.")
    page.locator("a.line").first.click()
    expect(page.locator("main")).to_contain_text("Where is parcel 0?")

    group = explained(project, run, "--baseline", before, "--model", "grader", "--budget", 1)["group"]
    go(page, project, f"/runs/{group}")
    page.get_by_role("link", name="see the causes").click()
    expect(page.locator("tr", has_text="Gives up").first).to_contain_text("new")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="Gives up").click()
    expect(page.locator("a.line q").first).to_have_text(SORRY)

    statuses = {"?cause=none": 404, "?baseline=suite.yaml": 404, "?stage=early": 400, "?since=noon": 400}
    assert {query: visitor.get(f"/explanations/{run}{query}").status_code for query in statuses} == statuses
