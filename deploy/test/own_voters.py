"""Scenarios in which a release has voters of its own."""

import base64
import json
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

from cluster import eventually, is_ready, run
from steps import (
    CHART,
    DEPLOY,
    await_leader_service,
    await_log,
    await_rollout,
    await_voters,
    blocks,
    break_node,
    image_values,
    install,
    render,
    roll,
    shell,
    start_pod,
)

RELEASED = "2f69702"


def replace_a_voter_behind_stale_dns(space, voter, count):
    """The others look its name up five times a second, so the cache holds the old answer."""
    before, old = space.leader(), space.ip(voter)
    space.kubectl("delete", "pod", voter)
    assert space.settled(count) == before and space.ip(voter) != old
    log = space.log(voter)
    started = next(line for line in log if line["message"] == "started")
    linked = [line for line in log if line["message"] == "linked"][count - 2]
    times = [datetime.fromisoformat(line["timestamp"]) for line in (started, linked)]
    took = (times[1] - times[0]).total_seconds()
    space.say(f"a voter on a new address linked to all after {took:.3f} s")
    assert took < 1


def keep_strangers_out(space, count):
    before = space.leader()
    environment = next(iter(space.members().values()))["spec"]["initContainers"][0]["env"]
    given = {variable["name"]: variable.get("value") for variable in environment}
    flags = [f"--election={given['ELECTD_ELECTION']}", f"--voters={given['ELECTD_VOTERS']}"]
    start_pod(space, "intruder", "serve", *flags, "--allow-plaintext", "--zxid=99")
    start_pod(space, "meddler", "reelect", "--endpoint=web-electd:4042")
    await_log(space, "intruder", "it speaks TLS")
    await_log(space, "meddler", "a member's certificate")
    assert space.settled(count) == before
    space.kubectl("delete", "pod", "intruder", "meddler", "--wait=false")


def lifecycle(space, layout):
    witnesses = 3 if layout == "deployment" else 0
    workload, count = f"{layout}/web-electd", 3 + witnesses
    voters = "web-electd-witness" if witnesses else "web-electd"
    values = {
        "layout": layout,
        "leaderService": {"enabled": True},
        "workload": {"container": {"image": space.options.image, "args": ["watch"]}},
    }
    install(space, **values)
    start_pod(space, "watcher", "watch", "--json", "--endpoint=web-electd:4042")

    def step(text, above):
        """The nodes, the watcher in its own pod and the leader Service must all follow."""
        space.leader(above)
        leader, epoch = space.settled(count)
        await_log(space, "watcher", f'"epoch":{epoch}')
        await_leader_service(space, leader)
        space.say(text)
        return leader, epoch

    leader, epoch = step("installed", 0)
    budget = json.loads(space.kubectl("get", "pdb", "web-electd", "-ojson"))
    assert (budget["spec"]["minAvailable"], budget["status"]["expectedPods"]) == (2, 3)
    keep_strangers_out(space, count)
    voter = next(name for name in (f"{voters}-0", f"{voters}-1") if name != leader)
    replace_a_voter_behind_stale_dns(space, voter, count)

    space.kubectl("delete", "pod", leader)
    leader, epoch = step("deleted the leader's pod", epoch)
    space.kubectl("delete", "pod", leader, "--force", "--grace-period=0")
    leader, epoch = step("deleted the leader's pod by force", epoch)

    secret = space.get("secrets/web-electd-tls")["data"]
    values["workload"]["podAnnotations"] = {"version": "2"}
    with space.without_a_gap("during the rollout"):
        install(space, **values)
        await_rollout(space, workload)
        leader, epoch = step("upgraded", epoch)
    assert space.get("secrets/web-electd-tls")["data"] == secret
    if witnesses:
        roll(space, f"statefulset/{voters}")
        assert step("rolled the witnesses", 0) == (leader, epoch)

    space.kubectl("scale", workload, "--replicas=8")
    assert space.settled(8 + witnesses) == (leader, epoch)
    space.kubectl("scale", workload, "--replicas=3")
    leader, epoch = step("scaled to 8 and back", 0)

    # Cut off from the API server too, it cannot clear its own label.
    address = space.ip(leader)
    cut = [f"ip saddr {address}", f"ip daddr {address}"]
    with space.dropping(forward=cut, input=[f"ip saddr {address} tcp dport 6443"]):
        successor, _ = space.leader(epoch)
        await_leader_service(space, successor)
        assert successor != leader and not space.state(leader)["is_leader"]
    leader, epoch = step("partitioned the leader", epoch)

    addresses = "{ " + ", ".join(space.ip(pod) for pod in space.members()) + " }"
    services = [f"ip saddr {addresses} meta l4proto {{ tcp, udp }} th dport {{ 53, 443, 6443 }}"]
    address = space.ip(leader)
    with space.dropping(forward=[*services, f"ip saddr {address}"], input=services):
        successor, _ = space.leader(epoch)
        await_log(space, successor, "cannot update the pod label", "electd")
    leader, epoch = step("failed over without the API server and DNS", epoch)

    space.kubectl("delete", "pvc", "--all", "--wait=false")
    space.kubectl("delete", "pod", "-l", "electd/election")
    step("restarted every pod on an empty volume", epoch)


def one_replica(space):
    install(space, replicas=1)
    before = space.settled(1)
    install(space, replicas=3)
    assert space.settled(3) == before

    install(space, replicas=3, voters=3)
    await_rollout(space, "statefulset/web-electd")
    await_voters(space, "web-electd-0", 3)
    space.settled(3)
    space.say("one voter became three")

    space.helm("uninstall", "web")
    eventually("the pods to go", lambda: not space.pods())
    epoch, claims = max(space.leaders), space.claim_ids()
    for values in ({"replicas": 2}, {"election": "other"}):
        refusal = install(space, check=False, **values)
        assert "left these claims: electd-data-web-electd-0, electd-data-web-electd-1" in refusal
    install(space)
    assert space.settled(3)[1] > epoch and space.claim_ids() == claims
    space.say("reinstalled over its volumes")

    # The released chart leaves no record of its voters.
    space.helm("uninstall", "web")
    space.kubectl("delete", "configmap", "web-electd-voters")
    assert "electd-data-web-electd-2" in install(space, voters=5, replicas=5, check=False)


def two_replicas(space):
    values = {"replicas": 2, "persistence": {"enabled": False}, "service": {"tls": True}}
    install(space, **values)
    leader, epoch = space.settled(3)
    assert "web-electd-witness-0" in space.members()
    spec = space.members()[leader]["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["electd-tls", "electd-data"]
    identity = ["--tls-ca=/tls/ca.crt", "--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key"]
    # The Service leads to a pod only a moment after that is ready.
    status = ["exec", leader, "--", "/electd", "status", "--endpoint=web-electd:4042", *identity]
    eventually(
        "the Service to answer", lambda: f"epoch {epoch}" in space.kubectl(*status, check=False)
    )
    space.kubectl(
        "exec", leader, "--", "/electd", "reelect", "--endpoint=web-electd:4042", *identity
    )
    assert space.leader(epoch)[0] != leader
    connect_as_an_ordinary_client(space)
    assert "must stay a StatefulSet of that many" in install(space, replicas=1, check=False)

    with space.without_a_gap("while the pods and the witness rolled out at once"):
        install(space, settings={"log_level": "debug"}, **values)
        await_rollout(space, "statefulset/web-electd", "statefulset/web-electd-witness")


def connect_as_an_ordinary_client(space):
    authority = base64.b64decode(space.get("secrets/web-electd-tls")["data"]["ca.crt"]).decode()
    context = ssl.create_default_context(cadata=authority)
    context.set_alpn_protocols(["h2"])
    for name in ("web-electd", f"web-electd.{space.name}.svc.cluster.local"):
        command = ["kubectl", "-n", space.name, "port-forward", "service/web-electd", ":4042"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as forward:
            try:
                port = int(forward.stdout.readline().split()[2].rsplit(":", 1)[1])
                with socket.create_connection(("localhost", port), timeout=10) as plain:
                    context.wrap_socket(plain, server_hostname=name).close()
            finally:
                forward.terminate()


def renewal(space):
    install(space, service={"tls": True})
    before, old = space.settled(3), space.get("secrets/web-electd-tls")["data"]
    page = blocks("chart.md", "Renewing the chart's certificate", "sh")
    setup, steps = (block.replace("shop", space.name) for block in page)
    making, function = setup.split("put()")
    with tempfile.TemporaryDirectory() as work:
        inside = f'cd {work}; electd() {{ {space.options.electd} "$@"; }}\n'
        shell(inside + making)
        for count, step in enumerate(steps.splitlines(), 1):
            shell(f"{inside}put(){function}{step}")
            # A change to a pod makes the kubelet refresh its volumes at once.
            space.kubectl("annotate", "pods", "--all", "--overwrite", f"step={count}")
            for pod in space.members():
                await_log(space, pod, "loaded the changed TLS files", "electd", count)
    new = space.get("secrets/web-electd-tls")["data"]
    assert new.keys() == old.keys() and not set(new.values()) & set(old.values())
    connect_as_an_ordinary_client(space)

    # It must outlast an upgrade, and serve a pod that starts with it.
    install(space, service={"tls": True})
    assert space.get("secrets/web-electd-tls")["data"] == new
    space.kubectl("delete", "pod", next(pod for pod in space.members() if pod != before[0]))
    assert space.settled(3) == before


def budget(space):
    """Pods that are guests must not count towards the witnesses' budget."""
    install(space, replicas=1, voters=3, persistence={"enabled": False})
    space.kubectl("scale", "statefulset/web-electd", "--replicas=3")
    before = space.settled(5)

    def status():
        return space.object("pdb/web-electd")["status"]

    eventually("the budget", lambda: status()["disruptionsAllowed"])
    assert (status()["expectedPods"], status()["disruptionsAllowed"]) == (3, 1)
    assert space.evict("web-electd-witness-0") and not space.evict("web-electd-witness-1")
    assert space.settled(5) == before


def slow_ends(space):
    """Neither a slow application nor a rollout beside a broken voter holds up the election."""
    container = {"image": space.options.programs, "command": ["sleep", "3600"]}
    workload = {"container": container, "terminationGracePeriodSeconds": 600}
    install(space, layout="deployment", replicas=2, workload=workload)
    leader, epoch = space.settled(5)
    # As PID 1, `sleep` ignores SIGTERM.
    space.kubectl("delete", "pod", leader, "--wait=false")
    assert space.leader(epoch)[0] != leader and not space.state(leader)["is_leader"]
    space.kubectl("delete", "pod", leader, "--force", "--grace-period=0")
    before = space.settled(5)
    space.say("a pod that was ending handed over at once")

    break_node(space, "web-electd-witness-0")
    space.kubectl("rollout", "restart", "statefulset/web-electd-witness")
    await_log(space, "web-electd-witness-2", "staying until leave_timeout", "electd")
    give_up = time.monotonic() + 3
    while time.monotonic() < give_up:
        assert space.leader() == before
    space.kubectl("delete", "pod", "web-electd-witness-0")
    await_rollout(space, "statefulset/web-electd-witness")
    assert space.settled(5) == before
    space.say("a rollout waited for a broken voter")
    space.kubectl("delete", "deployment/web-electd")
    space.kubectl("delete", "pod", "-l=app.kubernetes.io/component=application", "--force")


def bad_rollout(space):
    """A pod that takes its time to end and the witness are replaced at once, by what cannot run."""
    container = {"image": space.options.programs, "command": ["sleep", "3600"]}
    values = {
        "replicas": 2,
        "workload": {"container": container, "terminationGracePeriodSeconds": 8},
    }
    install(space, **values)
    space.settled(3)
    with space.without_a_gap("during a rollout of an image that does not exist"):
        install(space, image={"repository": "localhost/missing"}, **values)
        await_log(space, "web-electd-witness-0", "staying until leave_timeout", "electd")
        eventually(
            "its successor",
            lambda: "localhost/missing" in json.dumps(space.pods().get("web-electd-1")),
        )


def unmodified_image(space):
    probe = {"httpGet": {"path": "/well", "port": "http"}, "periodSeconds": 1}
    container = {
        "image": space.options.programs,
        "command": ["sh", "-c"],
        "args": ["touch /site/well; exec httpd -f -p 8080 -h /site"],
        "ports": [{"name": "http", "containerPort": 8080}],
        "volumeMounts": [{"name": "site", "mountPath": "/site"}],
        **{f"{kind}Probe": probe for kind in ("startup", "readiness", "liveness")},
    }
    volumes = [{"name": "site", "emptyDir": {}}]
    install(
        space,
        workload={"mode": "singleton", "container": container, "volumes": volumes},
        leaderService={"enabled": True, "ports": [{"port": 80, "targetPort": "http"}]},
    )

    def serves(target):
        try:
            return space.fetch(f"{target}/proxy/well") == b""
        except OSError:
            return False

    def step(text, above):
        space.leader(above)
        leader, epoch = space.settled(3)
        await_leader_service(space, leader)
        eventually("the Service to answer", lambda: serves("services/web-electd-leader:80"))
        assert [pod for pod in space.pods() if serves(f"pods/{pod}:8080")] == [leader]
        space.say(text)
        return leader, epoch

    leader, epoch = step("only the leader runs the program, and every pod is ready", 0)
    space.kubectl("exec", leader, "-c", "application", "--", "rm", "/site/well")
    await_log(space, leader, "the program is not well", "application")
    leader, epoch = step("a program that failed its probe gave way", epoch)
    eventually("the drain to be allowed", lambda: space.evict(leader))
    leader, epoch = step("drained", epoch)

    break_node(space, next(pod for pod in ("web-electd-0", "web-electd-1") if pod != leader))
    broken = next(name for name, pod in space.pods().items() if not is_ready(pod))
    with space.without_a_gap("during a rollout that began beside a broken voter"):
        space.kubectl("rollout", "restart", "statefulset/web-electd")
        eventually(
            "the rollout",
            lambda: space.object("sts/web-electd")["status"]["observedGeneration"] > 1,
        )
        assert space.leader() == (leader, epoch) and is_ready(space.pods()["web-electd-2"])
        space.kubectl("delete", "pod", broken)
        await_rollout(space, "statefulset/web-electd")
    step("rolled", epoch)
    statuses = [pod["status"]["containerStatuses"][0] for pod in space.pods().values()]
    assert [status["restartCount"] for status in statuses] == [0, 0, 0]


def gitops(space):
    """No tool sees what is installed, and the ids are such as OpenShift assigns."""
    ids = {"runAsUser": 1000680000, "runAsGroup": 0, "fsGroup": 1000680000}
    values = {"layout": "deployment", "replicas": 1, "voters": 3, "podSecurityContext": ids}

    def synchronize(**changes):
        space.kubectl("apply", "-f-", stdin=render(space, **{**values, **changes}))

    assert render(space, **values) == render(space, **values)
    synchronize()
    before, secret = space.settled(4), space.get("secrets/web-electd-tls")["data"]
    assert "ca.key" not in secret
    space.kubectl("delete", "jobs", "--all")
    synchronize()
    space.kubectl("wait", "--for=condition=complete", "jobs", "--all", "--timeout=100s")
    assert space.settled(4) == before and space.get("secrets/web-electd-tls")["data"] == secret
    assert "is there already" in space.kubectl("logs", "-l=batch.kubernetes.io/job-name")
    space.say("a second sync changed nothing")

    change = {**values, "voters": 5, "previousVoters": 3, "persistence": {"enabled": False}}
    rendered = render(space, "--dry-run=server", "--take-ownership", **change)
    assert "ELECTD_PREVIOUS_VOTERS" in rendered
    synchronize(voters=5)
    await_log(space, "web-electd-witness-4", "previous_voters", "electd")
    assert space.leader() == before
    synchronize(voters=5, previousVoters=3)
    await_rollout(space, "statefulset/web-electd-witness")
    await_voters(space, "web-electd-witness-0", 5)
    assert space.settled(6) == before
    space.say("three voters became five, after a first try without previousVoters")

    moved = render(space, layout="deployment", sharedVoters={"namespace": "elsewhere"})
    assert "field is immutable" in space.kubectl(
        "apply", "--dry-run=server", "-f-", stdin=moved, check=False
    )


def upgrade_from_the_release(space, layout):
    count = 6 if layout == "deployment" else 3
    container = {"image": space.options.image, "args": ["watch"]}
    values = {
        "layout": layout,
        "leaderService": {"enabled": True},
        "workload": {"container": container},
    }
    with tempfile.TemporaryDirectory() as work:
        archive = f"git -C '{DEPLOY.parent}' archive {RELEASED} deploy/helm | tar -xC '{work}'"
        run("bash", "-euo", "pipefail", "-c", archive)
        repository, tag = space.options.released.rsplit(":", 1)
        image = {"repository": repository, "tag": tag}
        install(space, chart=Path(work) / "deploy/helm/electd", image=image, **values)
    _, epoch = space.settled(count)
    secret, claims = space.get("secrets/web-electd-tls")["data"], space.claim_ids()

    assert "upgrade with voters=3 first" in install(space, voters=5, check=False, **values)
    with space.without_a_gap("during the upgrade"):
        if layout == "deployment":
            install(space, "--reuse-values")
            await_rollout(space, "statefulset/web-electd-witness")
        else:
            install(space, **values)
        await_rollout(space, f"{layout}/web-electd")
        leader, later = space.settled(count)
    await_leader_service(space, leader)
    assert later > epoch and len(claims) == 3
    assert (space.get("secrets/web-electd-tls")["data"], space.claim_ids()) == (secret, claims)

    if layout == "statefulset":
        with space.without_a_gap("while two witnesses joined"):
            install(space, voters=5, **values)
            await_rollout(space, "statefulset/web-electd-witness", "statefulset/web-electd")
            await_voters(space, "web-electd-0", 5)


def plain_manifest(space, name, count):
    with tempfile.TemporaryDirectory() as certs:
        run(space.options.electd, "certs", "--election", "web", "--out", certs)
        files = [f"--from-file={certs}/{file}" for file in ("tls.crt", "tls.key", "ca.crt")]
        space.kubectl("create", "secret", "generic", "web-tls", *files)
    manifest = (DEPLOY / "kubernetes" / name).read_text()
    space.kubectl(
        "apply", "-f-", stdin=manifest.replace("localhost/electd:dev", space.options.image)
    )
    leader, epoch = space.settled(count)
    await_log(space, leader, f"leads epoch {epoch}", "application")


def named_templates(space):
    with tempfile.TemporaryDirectory() as work:
        parent = shutil.copytree(DEPLOY / "test/parent-chart", Path(work) / "shop")
        shutil.copytree(CHART, parent / "charts/electd")
        values = json.dumps({"electd": image_values(space)})
        space.helm("install", "shop", parent, "-f", "-", stdin=values)
    assert space.settled(5)[0].startswith("shop-")
