"""A run on two workers in network namespaces of their own, with Prefect on PostgreSQL. One is killed, or frozen.

sudo .venv/bin/python -m benchmarks.pool [--cases 600]

It needs Linux, root, iproute2, util-linux and PostgreSQL's programs. All of it happens inside new network, mount and
process namespaces, so the machine's network is untouched, and nothing outlives the script.
"""

import argparse
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.workload import REDRAFT, write_suite
from redraft.contracts.errors import LeaseLost
from redraft.contracts.records import Checkpoint, TrialUpdate
from redraft.ledger.client import HomeClient
from redraft.ledger.operations import Lease, SaveTrials
from redraft.ledger.reconciling import reconcile_call

HUB, WORKERS = "10.77.0.1", {"a": "10.77.0.2", "b": "10.77.0.3"}
IN_FLIGHT, REPLY_SECONDS, REPAIR_EVERY = 8, 0.4, 5
KEY = f"sk-{secrets.token_hex(12)}"
PREFECT = [sys.executable, "-m", "prefect"]
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def sh(command: str) -> None:
    subprocess.run(command.split(), check=True)


def wait_until(condition: Callable[[], object], what: str, seconds: float = 240) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out: {what}"
        time.sleep(0.2)


def subject(model: str, prompt: str) -> tuple[str, ...]:
    """What a request is about, in the provider's log and in the ledger alike."""
    return model, *re.findall(r"question (\d+)\?", prompt)[:1], str("these problems" in prompt)


@dataclass
class Bill:
    caller: str
    subject: tuple[str, ...]
    nanousd: int


class Provider(BaseHTTPRequestHandler):
    """It wants the key, numbers each reply, and keeps its own bills."""

    bills: dict[str, Bill] = {}  # noqa: RUF012 - a handler is made for each connection
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        assert self.headers["authorization"] == f"Bearer {KEY}"
        prompt, receipt = json.dumps(body["messages"]), f"receipt-{secrets.token_hex(6)}"
        text = f"{'No idea' if 'tricky' in prompt and 'these problems' not in prompt else 'It is 42!'} {receipt}"
        if body["model"] == "grader":
            verdict = {"id": "good", "evidence": receipt, "verdict": "pass", "confidence": "high"}
            text = json.dumps({"criteria": [verdict]})
        usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": len(text) // 4}
        nanousd = 1000 * (usage["prompt_tokens"] + 4 * usage["completion_tokens"])
        self.bills[receipt] = Bill(self.client_address[0], subject(body["model"], prompt), nanousd)
        time.sleep(REPLY_SECONDS)
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        reply = json.dumps({"model": body["model"], "choices": [choice], "usage": usage}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(reply), reply))

    def handle(self) -> None:
        with suppress(ConnectionError):  # its caller was killed
            super().handle()


def lay_network() -> None:
    sh("mount -t tmpfs tmpfs /run")  # where `ip netns` keeps its names
    for command in ("link set lo up", "link add hub type bridge", f"addr add {HUB}/24 dev hub", "link set hub up"):
        sh(f"ip {command}")
    for name, address in WORKERS.items():
        sh(f"ip netns add {name}")
        sh(f"ip link add name to-{name} type veth peer name eth0 netns {name}")
        sh(f"ip link set dev to-{name} master hub up")
        for command in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up"):
            sh(f"ip -n {name} {command}")


class Site:
    """The hub: PostgreSQL, Prefect, the home and the provider."""

    def __init__(self, folder: Path, cases: int) -> None:
        self.folder, self.cases = folder, cases
        self._postgres = max(Path("/usr/lib/postgresql").glob("*/bin"))
        os.environ.update(PREFECT_HOME=str(folder / "prefect"), PREFECT_API_URL=f"http://{HUB}:4200/api")
        os.environ.update(PREFECT_API_AUTH_STRING=f"redraft:{secrets.token_hex(12)}", DO_NOT_TRACK="1")
        self._workers_environment = dict(os.environ)
        self._start_prefect()
        os.environ.update(REDRAFT_HOME=str(folder / "home"), REDRAFT_LISTEN=f"{HUB}:8470")
        self.token = json.loads(subprocess.check_output([*REDRAFT, "up", "--json"]))["server"]["token"]
        self.client = HomeClient()
        threading.Thread(target=ThreadingHTTPServer((HUB, 8080), Provider).serve_forever, daemon=True).start()
        self.suite = self._write_suite()

    def _spawn(self, log: str, command: list[Any], **options: Any) -> "subprocess.Popen[bytes]":
        with (self.folder / f"{log}.log").open("wb") as output:
            return subprocess.Popen(command, stdout=output, stderr=output, cwd=self.folder, **options)

    def _start_prefect(self) -> None:
        (data := self.folder / "postgres").mkdir()
        shutil.chown(data, "nobody")  # it refuses to run as root
        self._spawn("initdb", [self._postgres / "initdb", "-U", "prefect", "-E", "UTF8", data], user="nobody").wait()
        self._spawn("postgres", [self._postgres / "postgres", "-D", data, "-k", data], user="nobody")
        is_ready = [self._postgres / "pg_isready", "-q", "-h", "127.0.0.1"]
        wait_until(lambda: subprocess.call(is_ready) == 0, "PostgreSQL")
        settings = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": "postgresql+asyncpg://prefect@127.0.0.1/postgres",
            "PREFECT_SERVER_API_AUTH_STRING": os.environ["PREFECT_API_AUTH_STRING"],
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        }
        self._spawn("prefect", [*PREFECT, "server", "start", "--host", HUB, "--no-ui"], env=os.environ | settings)

        def serves() -> bool:
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{HUB}:4200/api/health").is_success
            return False

        wait_until(serves, "Prefect")

    def _write_suite(self) -> Path:
        (folder := self.folder / "evals/reference").mkdir(parents=True)
        path = write_suite(folder, f"http://{HUB}:8080", self.cases, REPAIR_EVERY)
        suite = json.loads(path.read_text())
        (folder / "notes.jsonl").write_text('{"id": "n", "text": "Every question has an answer."}\n')
        suite["steps"].insert(0, {"id": "notes", "kind": "search", "corpus": "notes.jsonl", "query": "question"})
        suite["steps"][1]["prompt"] = "{{ notes }} {{ case.question }}"
        suite["checks"][0]["value"] = "42!"
        for model in suite["models"].values():
            model["api_key_env"] = "PROVIDER_KEY"
        path.write_text(json.dumps(suite))
        return path

    def start_workers(self, pool: str) -> dict[str, psutil.Process]:
        """Each has the key, and a copy of the suite's folder at a path of its own."""
        subprocess.run([*PREFECT, "work-pool", "create", pool, "--type", "process"], check=True, capture_output=True)
        workers = {}
        for name in WORKERS:
            shutil.copytree(self.suite.parent, (suites := self.folder / pool / name) / "reference")
            given = {"REDRAFT_URL": f"http://{HUB}:8470", "REDRAFT_TOKEN": self.token, "REDRAFT_SUITES": str(suites)}
            command = ["ip", "netns", "exec", name, *OWN_PROCESSES, *PREFECT, "worker", "start", "--pool", pool]
            environment = self._workers_environment | given | {"PROVIDER_KEY": KEY, "PREFECT_WORKER_QUERY_SECONDS": "2"}
            workers[name] = psutil.Process(self._spawn(f"{pool}-{name}", [*command, "--limit=1"], env=environment).pid)
        for name in WORKERS:
            wait_until(lambda name=name: "started!" in self.log(f"{pool}-{name}"), f"worker {name}")
        return workers

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def of_last_run(self, table: str, columns: str = "*", where: str = "true") -> list[dict[str, Any]]:
        last = "SELECT arg_max(id, created_at) FROM runs"
        return self.client.rows(f"SELECT {columns} FROM {table} WHERE run = ({last}) AND {where} ORDER BY ALL")

    def count(self, table: str, where: str) -> int:
        return int(self.of_last_run(table, "count(*) AS n", where)[0]["n"])

    def prefects_database(self) -> str:
        dump = [self._postgres / "pg_dump", "-h", "127.0.0.1", "-U", "prefect", "postgres"]
        return subprocess.check_output(dump, text=True)


def audit(site: Site) -> dict[str, object]:
    """Matches each call to the provider's bill for it, and reconciles those whose replies were lost."""
    unmatched, doubtful, calls = dict(Provider.bills), [], site.of_last_run("calls", where="state != 'released'")
    for call in calls:
        if call["state"] == "settled":
            assert unmatched.pop(re.findall(r"receipt-\w+", call["reply"])[0]).nanousd == call["nanousd"], call
        else:
            assert call["state"] == "uncertain", call
            doubtful.append(call)
    lost = {bill.subject: bill.nanousd for bill in unmatched.values()}
    assert len(lost) == len(unmatched) <= len(doubtful) <= IN_FLIGHT
    for call in doubtful:
        billed = lost.pop(subject(call["model"], call["request"]), 0)
        assert billed <= call["nanousd"], call
        reconcile_call(site.client, call["call"], billed / 1e9)
    in_ledger = site.of_last_run("calls", "sum(nanousd) AS nanousd")[0]["nanousd"]
    assert not lost and in_ledger == sum(bill.nanousd for bill in Provider.bills.values())
    return {
        "requests by caller": dict(Counter(bill.caller for bill in Provider.bills.values())),
        "requests sent twice": len(Provider.bills) - 2 * site.cases - site.cases // REPAIR_EVERY,
        "uncertain calls": len(doubtful),
        "USD in the ledger before reconciling": sum(call["nanousd"] for call in calls) / 1e9,
        "USD in the ledger after, and at the provider": in_ledger / 1e9,
    }


def thaw(site: Site, frozen: list[psutil.Process], epoch: int) -> dict[str, object]:
    """Wakes it once another worker has ended all of its trials."""
    trials, rounds = site.of_last_run("trials"), site.of_last_run("rounds")
    in_doubt = site.count("calls", f"epoch = {epoch} AND state = 'uncertain'")
    for process in frozen:
        process.resume()
    wait_until(lambda: re.search(r"worker \d' - Finished in state", site.log("frozen-a")), "the thawed worker's end")
    assert "LeaseLost" in site.log("frozen-a"), "the home never refused it"
    # Its log shows only the first refusal, which may be of its renewal. So a write is also sent in its name.
    stale = Lease(run=trials[0]["run"], epoch=epoch)
    with suppress(LeaseLost):
        site.client.perform(SaveTrials(lease=stale, updates=[TrialUpdate(seq=0, checkpoint=Checkpoint())]))
        raise AssertionError("a write under the lost lease was taken")
    assert (site.of_last_run("trials"), site.of_last_run("rounds")) == (trials, rounds)
    late = site.count("calls", f"epoch = {epoch} AND state = 'settled' AND settlements = 2")
    assert late
    return {"uncertain while it was frozen": in_doubt, "late bills that counted": late, "late writes stored": 0}


def demonstrate(site: Site, fate: str) -> dict[str, object]:
    Provider.bills.clear()
    workers, began = site.start_workers(fate), time.monotonic()
    flags = ["--pool", fate, "--workers", "2", "--concurrency", str(IN_FLIGHT), "--json"]
    run = subprocess.Popen([*REDRAFT, "run", site.suite, *flags], stdout=subprocess.PIPE)
    wait_until(lambda: Provider.bills and site.count("trials", "outcome NOT NULL") >= site.cases / 2, "half of the run")
    wait_until(lambda: len(site.of_last_run("calls", "DISTINCT epoch", "state = 'held'")) == 2, "both to be calling")
    victims, struck = workers["a"].children(recursive=True), time.monotonic()
    for process in victims:
        with suppress(psutil.NoSuchProcess):
            process.kill() if fate == "killed" else process.suspend()
    done = site.count("trials", "outcome NOT NULL")
    wait_until(lambda: site.count("leases", "status = 'interrupted'"), "the lease to lapse")
    lapsed, (lease,) = time.monotonic(), site.of_last_run("leases", where="status = 'interrupted'")
    summary = json.loads(run.communicate()[0])
    figures = {
        "trials done when it was struck": done,
        "seconds until its lease ended": round(lapsed - struck),
        "seconds in all": round(time.monotonic() - began),
    }
    figures |= thaw(site, victims, lease["epoch"]) if fate == "frozen" else {}
    rounds = site.of_last_run("rounds", "seq, round")
    assert (run.returncode, summary["outcomes"]["accepted"]) == (0, site.cases), summary
    assert len(rounds) == len({tuple(row.values()) for row in rounds}) == site.cases + site.cases // REPAIR_EVERY
    for worker in workers.values():
        worker.kill()
    return {"accepted": site.cases, "rounds": len(rounds), **figures, **audit(site)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=600, help="a multiple of 5, and a few hundred at least")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside is None:
        if os.geteuid():
            parser.error("it needs root, to make namespaces")
        plain = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder).chmod(0o711)  # for PostgreSQL's user
            again = [sys.executable, "-m", "benchmarks.pool", "--cases", str(given.cases), "--inside", folder]
            sys.exit(subprocess.call([*OWN_PROCESSES, "--net", *again], env=plain))
    lay_network()
    try:
        site = Site(given.inside, given.cases)
        for fate in ("killed", "frozen"):
            print(f"One worker {fate}:", json.dumps(demonstrate(site, fate), indent=2), flush=True)
    except Exception:
        for log in sorted(given.inside.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-3000:]}", file=sys.stderr)
        raise
    stored = site.prefects_database()
    assert "redraft worker" in stored and KEY not in stored and site.token not in stored
    print("Prefect's database holds neither the key nor the token.")


if __name__ == "__main__":
    main()
