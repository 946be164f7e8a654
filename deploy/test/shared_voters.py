"""Scenarios in which services in several namespaces share the voters of one release."""

import json
import re
from collections import Counter
from datetime import datetime

from cluster import eventually, is_ready
from steps import (
    DEPLOY,
    await_leader_service,
    await_voters,
    blocks,
    image_values,
    install,
    roll,
    shell,
)


def as_here(text, voters, space):
    """A text of the docs, with this run's namespaces and images."""
    options, image = space.options, image_values(space)["image"]
    for old, new in [
        (r"\binfra\b", voters.name),
        (r"(?<=-n )shop\b", space.name),
        (r"\$IMAGE", image["repository"]),
        (r"\$TAG", image["tag"]),
        ("localhost/electd:dev", options.image),
        (r"busybox:[\d.]+|redis:7", options.programs),
    ]:
        text = re.sub(old, new, text)
    return text


def start_voters(voters):
    shell(as_here(blocks("kubernetes.md", "Quick start", "sh")[1], voters, voters))
    voters.settled(3)


def join(voters, space, election, **values):
    """The certificate comes from the command that the chart's notes give."""
    notes = install(space, sharedVoters={"namespace": voters.name}, election=election, **values)
    shell(re.search(r"  kubectl -n .*? create -f -", notes, re.DOTALL)[0])


def apply_example(voters, space, name):
    """Runs the commands at the top of the file."""
    manifest = as_here((DEPLOY / "kubernetes" / name).read_text(), voters, space)
    commands = "\n".join(line[1:] for line in manifest.splitlines() if line.startswith("#   "))
    shell(commands.replace("THIS_FILE", f"- <<'END'\n{manifest}END"), space)


def two_services(voters):
    start_voters(voters)
    with voters.sibling("shop") as shop, voters.sibling("blog") as blog:
        shell(as_here(blocks("kubernetes.md", "Quick start", "sh")[2], voters, shop))
        join(voters, blog, "blog", replicas=2)
        before = shop.settled(3), blog.settled(2)
        assert not shop.claim_ids() and not blog.claim_ids()
        listed = voters.kubectl("exec", "electd-0", "--", "/electd", "list")
        assert all(f"{leader} " in listed for leader, _ in before)
        pry = ["exec", "web-electd-0", "--", "/electd", "status", "--election=orders"]
        assert "certificate" in blog.kubectl(*pry, check=False)
        moved = {"sharedVoters": {"namespace": voters.name}, "election": "other"}
        assert "in another election" in install(blog, check=False, **moved)
        reused = {"release": "other", "tls": {"existingSecret": "web-electd-tls"}, **moved}
        assert "has a certificate for blog.guest." in install(blog, check=False, **reused)

        def unchanged(text, count):
            voters.settled(count)
            assert (shop.settled(3), blog.settled(2)) == before
            voters.say(f"{text}, and both services kept their epochs")

        roll(voters, "statefulset/electd")
        unchanged("rolled the voters", 3)

        grow, shrink = blocks("chart.md", "Changing the voters", "sh")
        shell(as_here(grow, voters, voters))
        await_voters(voters, "electd-0", 5)
        unchanged("three voters became five", 5)
        shell(as_here(shrink, voters, voters))
        unchanged("five became three", 3)
        voters.kubectl("delete", "pod", "electd-1", "--force", "--grace-period=0")
        unchanged("lost one of those", 3)

        leader, epoch = before[0]
        shop.kubectl("delete", "pod", leader)
        shop.leader(epoch)
        blog.settled(2)


def shards(voters, space):
    container = {
        "image": space.options.programs,
        # It sleeps for the sum of those, and `ps` shows them.
        "command": ["sh", "-c", "exec sleep $ELECTD_SHARD $ELECTD_EPOCH"],
    }
    workload = {"mode": "sharded", "shards": 64, "container": container}
    join(voters, space, "orders", layout="deployment", replicas=2, workload=workload)
    highest = {}

    def step(text, replicas):
        def holders():
            """Once they are even, and each pod runs a copy for just what it holds."""
            pods = space.members()
            if len(pods) != replicas or not all(map(is_ready, pods.values())):
                return None
            listing = ["exec", "electd-0", "--", "/electd", "list", "orders/", "--json"]
            held = json.loads(voters.kubectl(*listing))["leaderships"]
            shares = Counter(entry["leader"]["name"] for entry in held)
            is_even = len(held) == 64 and max(shares.values()) - min(shares.values()) <= 1
            if not is_even or shares.keys() != pods.keys():
                return None
            copies = [
                (pod, f"orders/{shard}", int(epoch))
                for pod in pods
                for shard, epoch in re.findall(
                    r"^sleep (\d+) (\d+)$",
                    space.kubectl("exec", pod, "-c", "application", "--", "ps", "-o", "args"),
                    re.MULTILINE,
                )
            ]
            holds = [(e["leader"]["name"], e["election"], e["epoch"]) for e in held]
            return sorted(copies) == sorted(holds) and held

        held = eventually(f"64 shards and their copies on {replicas} replicas", holders)
        for entry in held:
            now = (entry["epoch"], entry["leader"]["name"])
            last = highest.get(entry["election"], (0, ""))
            assert now == last or now[0] > last[0]
            highest[entry["election"]] = now
        space.say(text)

    step("64 shards on two replicas", 2)
    space.kubectl("scale", "deployment/web-electd", "--replicas=5")
    step("on five", 5)
    space.kubectl("scale", "deployment/web-electd", "--replicas=3")
    step("on three", 3)
    roll(space, "deployment/web-electd")
    step("after a rollout", 3)


def jobs(voters, space):
    space.expects_leader = False
    apply_example(voters, space, "cronjob.yaml")
    # The log's own timestamps can lag by more than a handover takes.
    script = 'say() { read up _ </proc/uptime; echo "$1 $ELECTD_EPOCH $up"; }; say begins; sleep 10; say ends'
    path = "/spec/jobTemplate/spec/template/spec/containers/0/args/2"
    patch = json.dumps([{"op": "replace", "path": path, "value": script}])
    space.kubectl("patch", "cronjob/nightly", "--type=json", "-p", patch)
    for name in ("one", "two"):
        space.kubectl("create", "job", name, "--from=cronjob/nightly")
    space.kubectl("wait", "--for=condition=complete", "job/one", "job/two", "--timeout=100s")

    def turn(pod):
        log = space.kubectl("logs", pod["metadata"]["name"], "-c", "job", "--timestamps")
        # The lines of `run` itself may come between these.
        lines = re.findall(r"^(\S+) (?:begins|ends) (\d+) (\S+)$", log, re.MULTILINE)
        assert len(lines) == 2, log
        (_, epoch, began), (logged, _, ended) = lines
        started = pod["status"]["containerStatuses"][0]["state"]["terminated"]["startedAt"]
        started, logged = map(datetime.fromisoformat, (started, logged))
        return int(epoch), float(began), float(ended), started, logged

    first, second = sorted(map(turn, space.pods().values()))
    (epoch, _, ended, _, end_logged), (later, began, _, started, _) = first, second
    assert epoch < later and ended <= began and started < end_logged
    space.say("two Jobs that ran at once took the lock in turn")


def redis(voters, space, through_the_chart):
    if through_the_chart:
        prefix, container = "web-electd", "application"
        space.kubectl(
            "create", "configmap", "redis-hook", f"--from-file={DEPLOY}/../examples/redis/hook"
        )
        values = as_here(
            blocks("kubernetes.md", "A primary and its replicas", "yaml")[0], voters, space
        )
        notes = space.helm(
            "install",
            "web",
            DEPLOY / "helm/electd",
            "-f-",
            *[f"--set=image.{key}={value}" for key, value in image_values(space)["image"].items()],
            stdin=values,
        )
        shell(re.search(r"  kubectl -n .*? create -f -", notes, re.DOTALL)[0])
    else:
        prefix, container = "redis", "redis"
        apply_example(voters, space, "redis.yaml")

    def ask(commands):
        words = [
            "exec",
            "-i",
            f"{prefix}-0",
            "-c",
            container,
            "--",
            "redis-cli",
            "-h",
            f"{prefix}-leader",
        ]
        return space.kubectl(*words, stdin=commands, check=False).split()

    def step(text, above):
        space.leader(above)
        leader, epoch = space.settled(3)
        await_leader_service(space, leader, f"{prefix}-leader")
        write = f"SADD steps {epoch}\nWAIT 2 5000\n"
        eventually("a write to reach every replica", lambda: ask(write)[1:] == ["2"])
        written.add(str(epoch))
        assert set(ask("SMEMBERS steps\n")) == written
        space.say(text)
        return leader, epoch

    written = set()
    leader, epoch = step("Redis takes writes through the leader Service", 0)
    space.kubectl("delete", "pod", leader)
    leader, epoch = step("it kept them through the loss of its primary", epoch)
    if not through_the_chart:
        roll(space, "statefulset/redis")
        step("and through a rollout", epoch)


def programs(voters):
    start_voters(voters)
    for name, scenario, *arguments in [
        ("jobs", jobs),
        ("redis", redis, False),
        ("primary", redis, True),
    ]:
        with voters.sibling(name) as space:
            scenario(voters, space, *arguments)


def sharded(voters):
    start_voters(voters)
    with voters.sibling("shards") as space:
        shards(voters, space)
