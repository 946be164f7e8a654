#!/usr/bin/env python3
"""End-to-end tests of the image, the chart and the plain manifests, on the cluster in KUBECONFIG.

The cluster needs the image, a default storage class, and one node whose nftables --nft can reach.
Each scenario works in a namespace of its own, electd-e2e-*, and deletes it afterwards.
"""

import argparse
import itertools
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from cluster import Namespace, eventually, is_ready, run

DEPLOY = Path(__file__).resolve().parent.parent
CHART = DEPLOY / "helm/electd"
CONFINED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def image_values(space):
    repository, tag = space.options.image.rsplit(":", 1)
    return {"image": {"repository": repository, "tag": tag}}


def install(space, check=True, **values):
    values = json.dumps({**image_values(space), **values})
    return space.helm("upgrade", "--install", "web", CHART, "-f", "-", stdin=values, check=check)


def start_pod(space, name, *arguments):
    """A pod outside the election, without its certificate."""
    container = {"name": name, "image": space.options.image, "args": arguments}
    spec = {"restartPolicy": "Never", "containers": [{**container, "securityContext": CONFINED}]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    space.kubectl("create", "-f", "-", stdin=json.dumps(pod))


def await_log(space, pod, text, container=None):
    def log():
        return space.kubectl("logs", pod, "-c", container or pod, check=False)

    eventually(f"{text!r} in the log of {pod}", lambda: text in log())


def await_leader_service(space, leader):
    def selected():
        slices = space.kubectl(
            "get", "endpointslices", "-l", "kubernetes.io/service-name=web-electd-leader", "-ojson"
        )
        ends = [end for item in json.loads(slices)["items"] for end in item["endpoints"] or []]
        return [end["targetRef"]["name"] for end in ends]

    eventually(f"the leader Service to select {leader}", lambda: selected() == [leader])


def roll(space, workload):
    space.kubectl("rollout", "restart", workload)
    space.kubectl("rollout", "status", workload, "--timeout=200s")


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

    secret, since = space.get("secrets/web-electd-tls")["data"], len(space.claims) - 1
    values["workload"]["podAnnotations"] = {"version": "2"}
    install(space, **values)
    space.kubectl("rollout", "status", workload, "--timeout=200s")
    leader, epoch = step("upgraded", epoch)
    gap = max(b - a for a, b in itertools.pairwise(sorted(space.claims[since:])))
    space.say(f"during the rollout, at most {gap:.3f} s passed between two answers of 'leader'")
    assert gap < 1 and space.get("secrets/web-electd-tls")["data"] == secret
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


def application_with_data(space, labels):
    """A StatefulSet and a volume of the same release, which are not electd's."""
    container = {"name": "redis", "image": space.options.image, "securityContext": CONFINED}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    workload = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "web-redis", "labels": labels},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    }
    volume = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data-web-redis-0", "labels": labels},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }
    return {"apiVersion": "v1", "kind": "List", "items": [workload, volume]}


def follow_the_manual(space, heading):
    """Runs the commands under a heading of docs/kubernetes.md, as written."""
    section = (DEPLOY.parent / "docs/kubernetes.md").read_text().split(f"## {heading}")[1]
    commands = section.split("```sh")[1].split("```")[0]
    setup = [f"cd {shlex.quote(str(DEPLOY.parent))}"] + [
        f'{tool}() {{ command {tool} --namespace {space.name} "$@"; }}'
        for tool in ("kubectl", "helm")
    ]
    run("bash", "-euc", "\n".join([*setup, commands]))


def change_voters(space, layout):
    """A rolling update of the voters stops. The procedure of docs/kubernetes.md works."""
    values = {"layout": layout, "persistence": {"enabled": layout == "deployment"}}
    guests = 3 if layout == "deployment" else 0
    install(space, **values)
    before = space.settled(3 + guests)
    values.update(voters=5, replicas=3 if guests else 5)
    install(space, **values)
    newest = "web-electd-witness-4" if guests else "web-electd-4"
    await_log(space, newest, "put the old one in previous_voters", "electd")
    if guests:
        # Guests learn the list from the voters, so they roll out, and a new one leads.
        space.kubectl("rollout", "status", "deployment/web-electd", "--timeout=200s")
        eventually("the old guests to go", lambda: len(space.members()) == guests + 5)
        before = space.leader(before[1])
    # Longer than any node holds back its readiness without a refusal.
    give_up = time.monotonic() + 40
    while time.monotonic() < give_up:
        assert space.leader() == before and not is_ready(space.pods()[newest])
    space.say("the rollout of a new voter list stopped, with the old voters' leader leading")

    labels = {"app.kubernetes.io/name": "redis", "app.kubernetes.io/instance": "web"}
    space.kubectl("apply", "-f-", stdin=json.dumps(application_with_data(space, labels)))
    follow_the_manual(space, "Changing the voter list")
    assert space.settled(10 if guests else 5)[1] > before[1] + 1000
    kept = space.kubectl("get", "statefulset/web-redis", "pvc/data-web-redis-0", "-ojson")
    assert not any("deletionTimestamp" in item["metadata"] for item in json.loads(kept)["items"])


def one_replica(space):
    install(space, replicas=1)
    before = space.settled(1)
    install(space, replicas=3)
    assert space.settled(3) == before


def two_replicas(space):
    install(space, replicas=2, persistence={"enabled": False}, service={"tls": True})
    leader, epoch = space.settled(3)
    assert "web-electd-witness-0" in space.members()
    spec = space.members()[leader]["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["electd-tls", "electd-data"]
    identity = ["--tls-ca=/tls/ca.crt", "--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key"]
    space.kubectl(
        "exec", leader, "--", "/electd", "reelect", "--endpoint=web-electd:4042", *identity
    )
    assert space.leader(epoch)[0] != leader
    assert "must stay a StatefulSet of that many" in install(space, replicas=1, check=False)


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


SCENARIOS = {
    "statefulset": (lifecycle, "statefulset"),
    "deployment": (lifecycle, "deployment"),
    "voters-statefulset": (change_voters, "statefulset"),
    "voters-deployment": (change_voters, "deployment"),
    "one-replica": (one_replica,),
    "two-replicas": (two_replicas,),
    "plain-statefulset": (plain_manifest, "statefulset.yaml", 3),
    "plain-deployment": (plain_manifest, "deployment.yaml", 6),
    "named-templates": (named_templates,),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS))
    parser.add_argument("--image", default="localhost/electd:dev")
    parser.add_argument("--electd", default="electd", help="a binary that runs here")
    parser.add_argument("--nft", default="nft", help="the command that runs nft on the node")
    parser.add_argument("--jobs", type=int, default=3, help="scenarios at once")
    options = parser.parse_args()

    def passes(name):
        scenario, *arguments = SCENARIOS[name]
        try:
            with Namespace(name, options) as space:
                scenario(space, *arguments)
                space.say("passed")
        except Exception:  # noqa: BLE001 - one failure must not hide the other scenarios
            print(f"{name} FAILED\n{traceback.format_exc()}", flush=True)
            return False
        return True

    command = ["kubectl", "proxy", "--port=0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as proxy:
        try:
            options.proxy = "http://" + proxy.stdout.readline().split()[-1]
            with ThreadPoolExecutor(options.jobs) as pool:
                outcomes = list(pool.map(passes, options.scenarios))
        finally:
            proxy.terminate()
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
