"""What the chart renders, as the API server and the scheduler judge it. No pod of these runs."""

import json
import re
import shutil
import tempfile
from pathlib import Path

from cluster import eventually, run
from steps import CHART, install, render

PROGRAM = {"image": "example", "command": ["program"]}
EVERYTHING = {
    "settings": {"log_level": "debug", "zxid": 1800000000000000, "allow_plaintext": False},
    "env": [{"name": "ZONE", "value": "a"}],
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "serviceAccount": {"create": True, "name": "own", "annotations": {"role": "a"}},
    "leaderService": {"enabled": True, "ports": [{"port": 80, "targetPort": 8080}]},
    "networkPolicy": {"clients": [{"podSelector": {}}]},
    "monitoring": {"dashboard": True},
    "replicas": 2,
    "witness": {"podAnnotations": {"a": "b"}},
    "workload": {
        "mode": "primary",
        "hooks": {"promote": 'echo "$$ $(HOME)"', "demote": "a: b", "follow": "'"},
        "container": {**PROGRAM, "livenessProbe": {"exec": {"command": ["check", "-v"]}}},
        "flags": ["--health-interval=1s"],
        "podLabels": {"app.kubernetes.io/name": "other", "team": "a"},
        "extraContainers": [{**PROGRAM, "name": "extra", "ports": [{"containerPort": 9121}]}],
        "initContainers": [{**PROGRAM, "name": "first"}],
        "volumes": [{"name": "run", "emptyDir": {}}],
        "sidecarVolumeMounts": [{"name": "run", "mountPath": "/run"}],
        "volumeClaimTemplates": [
            {
                "metadata": {"name": "data"},
                "spec": {
                    "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": "1Gi"}},
                },
            }
        ],
    },
}


def wrapped(mode="singleton", **container):
    return {
        "workload": {
            "mode": mode,
            "shards": 4 * (mode == "sharded"),
            "container": {**PROGRAM, **container},
        }
    }


REFUSED = [
    ({"workload": {"mode": "singleton", "container": {"image": "a"}}}, "entry point"),
    (wrapped(livenessProbe={"grpc": {"port": 1}}), "would fail on the standbys"),
    (wrapped(readinessProbe={"httpGet": {"port": 1, "scheme": "HTTPS"}}), "uses no TLS"),
    (wrapped(readinessProbe={"httpGet": {"port": "web"}}), "no port named web"),
    (wrapped("sharded", readinessProbe={"tcpSocket": {"port": 1}}), "cannot share a port"),
    (
        wrapped(
            "sidecar", command=["/electd", "run", "a"], livenessProbe={"tcpSocket": {"port": 1}}
        ),
        "would fail on the standbys",
    ),
    ({**wrapped(), "appHealthUrl": "tcp://a:1"}, "would fail on the standbys"),
    (wrapped("primary"), "needs the hooks"),
    (wrapped(name="electd"), "a name of its own"),
    (wrapped(ports=[{"containerPort": 4040}]), "is electd's"),
    ({"leaderService": {"ports": [{"port": 1}, {"port": 2}]}}, "a name of its own"),
    ({"settings": {"voters": "1=a:1"}}, "is the chart's to set"),
    (
        {"layout": "deployment", "autoscaling": {"enabled": True, "maxReplicas": 2}},
        "below replicas",
    ),
    ({"voters": 3, "sharedVoters": {"namespace": "a"}}, "has no voters"),
    ({"workload": {"podLabels": {"a": 1}}}, "podLabels"),
    ({"workload": {"podLabels": {"a": "b c"}}}, "podLabels"),
    ({"voters": 3, "previousVoters": 5}, "lower `replicas` only after"),
    ({"voters": 3, "previousVoters": 3}, "swap the two"),
    ({"election": "a..b"}, "election"),
    ({"persistence": {"size": "1 GB"}}, "size"),
]


def accepted(space, *flags, **values):
    """The objects by kind and name, once the API server has found them valid."""
    manifest = render(space, *flags, **values)
    found = space.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=manifest)
    items = json.loads("[" + found.replace("}\n{", "},{") + "]")
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def objects(space):
    space.expects_leader = False
    for values, reason in REFUSED:
        refusal = render(space, check=False, **values)
        assert refusal.startswith("Error") and reason in refusal, (values, refusal[:400])

    for release in ("1.shop", "a" * 53, "true"):
        accepted(space, release=release, **EVERYTHING)
    accepted(space, layout="voters", voters=3, previousVoters=7, nameOverride="My_Name")
    accepted(space, layout="deployment", autoscaling={"enabled": True}, **wrapped("sharded"))
    accepted(space, persistence={"size": "0.5Gi"}, **wrapped(securityContext={"privileged": True}))
    with tempfile.TemporaryDirectory() as work:
        chart = shutil.copytree(CHART, Path(work) / "electd")
        about = (chart / "Chart.yaml").read_text()
        about, versions = re.subn(r"(?m)^(version|appVersion): .*", r"\g<0>+" + "c" * 62, about)
        assert versions == 2
        (chart / "Chart.yaml").write_text(about)
        accepted(space, chart=chart)

    found = accepted(space, **EVERYTHING)
    pod = found["StatefulSet", "web-electd"]["spec"]["template"]["spec"]
    assert {"name": "ELECTD_ZXID", "value": "1800000000000000"} in pod["initContainers"][0]["env"]
    assert pod["containers"][0]["command"][3:] == [
        "--demote=a: b",
        "--follow='",
        '--promote=echo "$$$$ $$(HOME)"',
        "--health-exec=check",
        "--health-exec=-v",
        "--health-timeout=1s",
        "--health-failures=3",
        "--health-interval=1s",
        "--",
        "program",
    ]
    rule = found["NetworkPolicy", "web-electd"]["spec"]["ingress"][2]
    assert [port["port"] for port in rule["ports"]] == [9121, 8080] and len(rule["from"]) == 2
    rule = accepted(space, layout="voters")["NetworkPolicy", "web-electd"]["spec"]["ingress"][0]
    assert rule["ports"][0]["port"] == 3888 and {"namespaceSelector": {}} in rule["from"]

    assert "65532" in render(space)
    assert "65532" not in render(space, "--api-versions=security.openshift.io/v1", **EVERYTHING)
    issuer = {"certManager": {"issuerRef": {"name": "ca"}}}
    guest = render(space, sharedVoters={"namespace": "infra"}, election="orders", tls=issuer)
    assert 'dnsNames: ["orders.guest.electd.infra.electd","web-electd",' in guest
    rules = render(
        space, "--show-only=templates/monitoring.yaml", monitoring={"prometheusRule": True}
    )
    with tempfile.NamedTemporaryFile("w") as file:
        print(rules.split("\nspec:\n")[1], file=file, flush=True)
        assert "SUCCESS" in run("promtool", "check", "rules", file.name)


def scheduling(space):
    """The first node is far the emptiest, so only the chart's rules keep the voters off it."""
    space.expects_leader = False
    for name, zones, layout in [
        ("hosts", [None] * 3, "statefulset"),
        ("zones", ["a", "a", "a", "b", "c"], "deployment"),
    ]:
        group, nodes = f"{space.name}-{name}", {}
        for place, zone in enumerate(zones):
            node = f"{group}-{place}"
            labels = {"kubernetes.io/hostname": node, "electd-e2e": group}
            room = (
                {"cpu": "64", "memory": "256Gi"}
                if zone == "a" or place == 0
                else {"cpu": "100m", "memory": "128Mi"}
            )
            fake = {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {
                    "name": node,
                    "labels": labels | ({"topology.kubernetes.io/zone": zone} if zone else {}),
                },
                "spec": {"taints": [{"key": "electd-e2e", "effect": "NoSchedule"}]},
                "status": {"allocatable": room | {"pods": "10"}, "capacity": room | {"pods": "10"}},
            }
            space.kubectl("create", "-f-", stdin=json.dumps(fake))
            nodes[node] = zone or node
        try:
            install(
                space,
                release=name,
                layout=layout,
                nodeSelector={"electd-e2e": group},
                tolerations=[{"operator": "Exists"}],
                persistence={"enabled": False},
                tls={"existingSecret": "none"},
            )
            prefix = f"{name}-electd-witness-" if layout == "deployment" else f"{name}-electd-"

            def places(prefix=prefix):
                pods = [pod for name, pod in space.pods().items() if name.startswith(prefix)]
                found = [pod["spec"].get("nodeName") for pod in pods]
                return len(found) == 3 and all(found) and found

            assert len({nodes[node] for node in eventually("the scheduler", places)}) == 3
            space.say(f"three voters are on three {name}")
            space.helm("uninstall", name)
        finally:
            space.kubectl("delete", "nodes", f"-l=electd-e2e={group}")
