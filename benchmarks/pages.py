"""Times every page on a home with a run of 100,000 trials, and a run while it is watched.

uv run python -m benchmarks.pages
"""

import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.reference import timed_run
from benchmarks.report_speed import enlarge, real_run
from benchmarks.workload import scratch_home
from redraft.ledger.client import HomeClient
from redraft.ledger.database import Database
from redraft.ledger.home import Home

TRIALS, WATCHED_CASES, REPEATS = 100_000, 5000, 3


def escalate_some(home: Home, run: str) -> None:
    database, chosen = Database(home.database), "run = $run AND seq % 20 = 0"
    database.execute(f"UPDATE trials SET outcome = 'escalated', detail = 'unsure' WHERE {chosen}", {"run": run})
    database.execute(
        f"INSERT INTO reviews BY NAME SELECT run, seq, round, detail FROM trials WHERE {chosen}", {"run": run}
    )
    database.close()


def addresses(small: str, large: str) -> Iterator[str]:
    yield "/"
    for query in ("", "?page=1500", "?q=question 17", "?failure=incomplete_answer&checks=failed"):
        yield f"/runs/{large}{query}"
    yield from (f"/runs/{large}/trials/77777", "/review", f"/review/{large}/77760")
    yield f"/review/next?after=escalation.77760.{large}"
    yield from (f"/compare?before={small}&after={large}", "/drift", "/studies", "/judges", "/spending")


def time_page(browser: httpx.Client, address: str) -> str:
    def visit() -> tuple[float, bool]:
        began = time.perf_counter()
        page = browser.get(address).raise_for_status().text
        return 1000 * (time.perf_counter() - began), "aria-busy" not in page

    began, visits = time.perf_counter(), [visit()]
    while not visits[-1][1]:
        time.sleep(0.4)
        visits.append(visit())
    filled = f", all figures after {time.perf_counter() - began:.1f} s" if len(visits) > 1 else ""
    later = statistics.median(visit()[0] for _ in range(7))
    return f"{later:4.0f} ms; first {visits[0][0]:4.0f} ms, slowest {max(visits)[0]:4.0f} ms{filled}"


@contextmanager
def watching(browser: httpx.Client, client: HomeClient) -> Iterator[None]:
    """Keeps the newest run's page open, asking as often as its script does."""
    ended = threading.Event()

    def watch() -> None:
        pause = 1.5
        while not ended.wait(pause):
            (newest,) = client.rows("SELECT arg_max(id, created_at) AS id FROM runs WHERE id NOT LIKE 'large%'")
            took = browser.get(f"/runs/{newest['id']}").raise_for_status().elapsed.total_seconds()
            pause = max(1.5, min(30 * took, 5))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def main() -> None:
    with scratch_home() as home, HomeClient() as client:
        folder = home.folder.parent
        small = real_run(folder)
        home.stop_servers()
        large = enlarge(home, small, TRIALS, 1)
        escalate_some(home, large)
        link = client.page_url("/studies")
        with httpx.Client(
            base_url=link.partition("/studies")[0], follow_redirects=True, trust_env=False, timeout=60
        ) as browser:
            print(f"loading the pages, once: {browser.get(link).elapsed.total_seconds():.1f} s")
            for address in addresses(small, large):
                print(f"{address:60} {time_page(browser, address)}", flush=True)
            timed_run(folder, 1, 0)
            for _ in range(REPEATS):
                alone = timed_run(folder, WATCHED_CASES, 0, repair_every=5).seconds
                with watching(browser, client):
                    watched = timed_run(folder, WATCHED_CASES, 0, repair_every=5).seconds
                print(
                    f"{WATCHED_CASES:,} cases, instant replies: {alone:.1f} s alone, {watched:.1f} s watched",
                    flush=True,
                )


if __name__ == "__main__":
    main()
