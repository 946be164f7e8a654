"""The conformance driver for `electd.aio.Client`; see clients/conformance/README.md."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress

import electd
from common import STEP, Changes, Work, say, settings
from electd.aio import Client, Guard


async def work(guard: Guard) -> None:
    with Work(guard) as working:
        while working.step():
            await (asyncio.sleep(STEP) if guard.stop_requested else guard.sleep(STEP))


async def hold(guard: Guard) -> None:
    with Work(guard):
        await guard.sleep()


async def lead(client: Client, names: list[str], job: Callable[[Guard], Awaitable[None]]) -> None:
    async def lead_one(name: str) -> None:
        with suppress(electd.Closed):
            while True:
                with suppress(electd.Lost):
                    async with client.campaign(name) as guard:
                        await job(guard)

    await asyncio.gather(*map(lead_one, names))


async def run(client: Client) -> None:
    changes = Changes()
    match sys.argv[1:]:
        case ["lead", *names] if names:
            await lead(client, names, work)
        case ["lock", name, seconds]:
            with suppress(electd.Lost):
                async with client.campaign(name, timeout=float(seconds)) as guard:
                    await work(guard)
        case ["shards", group, count]:
            await client.shards(group, int(count), lambda _, guard: work(guard))
        case ["hold", prefix, count]:
            await lead(client, [f"{prefix}/{index}" for index in range(int(count))], hold)
        case ["watch", name]:
            async for state in client.watch(name):
                changes.show(state)
        case ["list", prefix]:
            async for leaders in client.watch_prefix(prefix):
                changes.show(leaders)
        case ["reelect", name, *successor] if len(successor) < 2:
            changes.show(await client.reelect(name, successor=successor[0] if successor else None))
        case command:
            raise ValueError(f"unknown command: {command}")


async def main() -> int:
    try:
        async with Client(**settings()) as client:
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, client.stop)
            with suppress(electd.Closed):
                await run(client)
    except electd.Timeout:
        say("timeout")
        return 75
    except (electd.Error, ValueError) as error:
        say(f"error {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
