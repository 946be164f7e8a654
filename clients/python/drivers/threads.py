"""The conformance driver for `electd.Client`; see clients/conformance/README.md."""

import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import electd
from common import STEP, Changes, Work, say, settings


def work(guard: electd.Guard) -> None:
    with Work(guard) as working:
        while working.step():
            if guard.stop_requested:
                time.sleep(STEP)
            else:
                guard.sleep(STEP)


def hold(guard: electd.Guard) -> None:
    with Work(guard):
        guard.sleep()


def lead(client: electd.Client, names: list[str], job: Callable[[electd.Guard], None]) -> None:
    def lead_one(name: str) -> None:
        with suppress(electd.Closed):
            while True:
                with client.campaign(name) as guard:
                    job(guard)

    with ThreadPoolExecutor(len(names)) as pool:
        try:
            for future in as_completed([pool.submit(lead_one, name) for name in names]):
                future.result()
        finally:
            client.stop()


def run(client: electd.Client) -> None:
    changes = Changes()
    match sys.argv[1:]:
        case ["lead", *names] if names:
            lead(client, names, work)
        case ["lock", name, seconds]:
            with client.campaign(name, timeout=float(seconds)) as guard:
                work(guard)
        case ["shards", group, count]:
            client.shards(group, int(count), lambda _, guard: work(guard))
        case ["hold", prefix, count]:
            lead(client, [f"{prefix}/{index}" for index in range(int(count))], hold)
        case ["watch", name]:
            for state in client.watch(name):
                changes.show(state)
        case ["list", prefix]:
            for leaders in client.watch_prefix(prefix):
                changes.show(leaders)
        case ["reelect", name, *successor] if len(successor) < 2:
            changes.show(client.reelect(name, successor=successor[0] if successor else None))
        case command:
            raise ValueError(f"unknown command: {command}")


def main() -> int:
    try:
        with electd.Client(**settings()) as client, suppress(electd.Closed):
            signal.signal(signal.SIGTERM, lambda *_: client.stop())
            run(client)
    except electd.Timeout:
        say("timeout")
        return 75
    except (electd.Error, ValueError) as error:
        say(f"error {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
