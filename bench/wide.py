"""Each feature through each interface, at two sizes, with and without TLS between the nodes."""

import json
import random
import re
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from calls import channel, decode, encode
from compare import Results, record
from names import unique
from processes import ELECTD, ROOT, Process, first_to_say, free_address
from systems import Electd

from clients import BUILT, DRIVERS, drive

SIZES = {"small": 1, "ten times": 10}
COLUMNS = [f"{size}{tls}" for size in SIZES for tls in ("", ", TLS")]
NAMES, SHARDS = 1_000, 32
SERVICE = "/electd.v1.ElectionService"

Timed = Iterator[tuple[str, Callable[[], float]]]
"""Each row, and what gives one sample of it in seconds."""


class Sidecar:
    def __init__(self, system: Electd, stack: ExitStack) -> None:
        self.grpc, self.http = free_address(), free_address()
        words = [ELECTD, "serve", system.voters(), *system.flags, "--ensemble=default"]
        words += [f"--election={unique('own')}", f"--grpc={self.grpc}", f"--http={self.http}"]
        first_to_say(
            [stack.enter_context(closing(Process([*words, "--candidate=never"])))], "linked"
        )

    def command(self, *words: str) -> str:
        return subprocess.check_output([ELECTD, *words, f"--endpoint={self.grpc}"], text=True)

    def get(self, path: str) -> bytes:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.http}{path}", timeout=60) as answer:
            return bytes(answer.read())


def timing(work: Callable[[], object]) -> float:
    since = time.monotonic()
    assert work()
    return time.monotonic() - since


def prefix() -> str:
    """Of a length that nothing was tuned to."""
    return unique("".join(random.choices("abcdefghijklmnop", k=random.randint(3, 40))))


@contextmanager
def until_it_says(start: Callable[[], Process], pattern: str, count: int) -> Iterator[float]:
    """The seconds from a program's start until it has printed so many such lines."""
    since, seen = time.monotonic(), 0
    matching: list[float] = []
    with closing(start()) as process:
        while len(matching) < count:
            is_running = process.child.poll() is None and time.monotonic() < since + 60
            assert is_running, process.lines[-5:]
            time.sleep(0.02)
            lines = process.lines[seen:]
            seen += len(lines)
            matching += [at for at, line in lines if re.search(pattern, line)]
        yield matching[count - 1] - since
        process.child.terminate()
        process.child.wait()


def once(start: Callable[[], Process], pattern: str, count: int = 1) -> float:
    with until_it_says(start, pattern, count) as seconds:
        return seconds


def winning(holder: Sidecar, scale: int) -> Timed:
    def fresh(driver: Sequence[str], verb: str, count: int) -> Process:
        return drive(driver, holder.grpc, verb, prefix(), str(count), lifeline=True)

    def copies() -> Process:
        words = [
            f"--endpoint={holder.grpc}",
            f"--election={prefix()}",
            f"--shards={SHARDS * scale}",
        ]
        return Process([ELECTD, "run", *words, "sh", "-c", "echo begins; exec sleep 600"])

    for verb, count, what in ("hold", NAMES, "names"), ("shards", SHARDS, "shards"):
        for name, driver in DRIVERS.items():
            start = partial(fresh, driver, verb, count * scale)
            yield (
                f"Start and win {count:,} {what}: {name}",
                partial(once, start, " won ", count * scale),
            )
    yield (
        f"Start and win {SHARDS} shards: `electd run`",
        partial(once, copies, "^begins", SHARDS * scale),
    )


def reading(holder: Sidecar, reader: Sidecar, scale: int) -> Timed:
    """While `holder` has the names under one prefix."""
    held, count = prefix(), NAMES * scale
    start = partial(drive, DRIVERS["Rust"], holder.grpc, "hold", held, str(count))

    def any_name() -> str:
        return f"{held}/{random.randrange(count)}"

    def on_any_name(driver: Sequence[str], verb: str) -> Process:
        return drive(driver, reader.grpc, verb, any_name())

    def cordon() -> float:
        seconds = timing(lambda: holder.command("cordon"))
        holder.command("uncordon")
        while len(json.loads(reader.get(f"/elections?prefix={held}"))["leaderships"]) < count:
            time.sleep(0.05)
        return seconds

    with until_it_says(start, " won ", count), channel(reader.grpc) as connection:
        vote = connection.unary_unary(f"{SERVICE}/CurrentVote")
        vote(b"", timeout=10)
        calls: dict[str, Callable[[], object]] = {
            "Who leads a name: gRPC": lambda: decode(vote(encode(any_name().encode()), timeout=10)),
            "Who leads a name: HTTP": lambda: reader.get(f"/state?election={any_name()}"),
            "Who leads a name: `electd status`": lambda: reader.command(
                "status", f"--election={any_name()}"
            ),
            "Metrics: HTTP": lambda: holder.get("/metrics"),
            "A name's changes: `electd history`": lambda: holder.command(
                "history", f"--election={any_name()}"
            ),
            "Force an election: `electd reelect`": lambda: reader.command(
                "reelect", f"--election={any_name()}"
            ),
        }
        for row, call in calls.items():
            yield row, partial(timing, call)
        for name, driver in DRIVERS.items():
            start = partial(on_any_name, driver, "watch")
            yield f"Start and learn who leads a name: {name}", partial(once, start, " leader ")

        listing = f"List {NAMES:,} names"
        yield f"{listing}: HTTP", partial(timing, lambda: reader.get(f"/elections?prefix={held}/"))
        yield (
            f"{listing}: `electd list`",
            partial(timing, lambda: reader.command("list", f"{held}/")),
        )
        for name, driver in DRIVERS.items():
            start = partial(drive, driver, reader.grpc, "list", f"{held}/")
            yield f"Start and list {NAMES:,} names: {name}", partial(once, start, " leaders .")
        yield f"Hand {NAMES:,} names over: `electd cordon`", cordon


def measure(runs: int, only: str) -> Results:
    BUILT.mkdir(exist_ok=True)
    subprocess.run([ROOT / "clients/go/build", BUILT], check=True)
    results: Results = {}
    for column in COLUMNS:
        with Electd(tls="TLS" in column) as system, ExitStack() as stack:
            system.leader()
            holder, reader = Sidecar(system, stack), Sidecar(system, stack)
            scale = SIZES[column.removesuffix(", TLS")]
            for rows in reading(holder, reader, scale), winning(holder, scale):
                for row, sample in rows:
                    for _ in range(runs if re.search(only, f"{column}: {row}") else 0):
                        if record(results, row, column, sample() * 1e3)[-1] > 5_000:
                            break
    return results
