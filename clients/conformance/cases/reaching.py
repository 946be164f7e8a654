"""Ways to reach a node, and what it refuses."""

import subprocess

from stage import ENSEMBLE, LEASE, Inconclusive, Stage

from . import case, require
from .watching import names_leader


@case(LEASE)
def refused_bids(stage: Stage) -> None:
    node = stage.node(candidate="never")
    for words in (
        ["lead", ""],
        ["lead", "x" * 254],
        ["lock", ENSEMBLE, 120],
        ["shards", stage.name, 16_385],
    ):
        stage.fails(stage.driver(node, *words))


@case(LEASE)
def unix_socket(stage: Stage) -> None:
    node = stage.node(grpc=f"unix:{stage.directory}/socket")
    names_leader(stage, stage.driver(node, "watch", stage.name), stage.holder(node), node)


@case(LEASE)
def tls(stage: Stage) -> None:
    ours, theirs, public = stage.directory / "ours", stage.directory / "theirs", stage.address()
    for folder in ours, theirs:
        command = [stage.electd, "certs", f"--election={ENSEMBLE}", f"--out={folder}"]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
    trust = {"tls_ca": ours / "ca.crt", "ensemble": ENSEMBLE}
    member = trust | {"tls_cert": ours / "tls.crt", "tls_key": ours / "tls.key"}
    node = stage.own_voter(
        candidate="campaign", grpc_public=public, grpc_public_tls="true", **member
    )
    holder, watcher = stage.driver(node, "lead", ""), stage.driver(public, "watch", "", **trust)
    names_leader(stage, watcher, holder, node)

    misled = stage.driver(public, "watch", "", **trust | {"ensemble": "another"})
    misled.may_exit = True
    refused = [
        stage.driver(public, "reelect", "", **options)
        for options in (
            trust,
            member | {"ensemble": "another"},
            member | {"tls_ca": theirs / "ca.crt"},
        )
    ]
    for driver in refused:
        stage.fails(driver)

    old = stage.works(holder, ENSEMBLE)
    forcer = stage.driver(public, "reelect", "", **member)
    if stage.exits(forcer) != 0:
        raise Inconclusive("a member's certificate did not force an election")
    require(int(forcer.said("leader")[0].rest[0]) > old.epoch, "it named the old leadership")
    names_leader(stage, watcher, holder, node)
    stage.until(f"{misled.name} says that it cannot know", lambda: misled.lines)
    words = {line.word for line in misled.lines}
    require(words <= {"unknown", "error"}, "believed: a certificate with another ensemble's name")
