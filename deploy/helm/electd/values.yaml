# deploy/helm/document.py writes this from values.schema.json.

image:
  # Where you pushed the image that `deploy/Dockerfile` builds. Required.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # Pins the image, as `sha256:...`.
  digest: ""
  # As in a container.
  pullPolicy: "IfNotPresent"

# As in a pod.
imagePullSecrets: []

# Takes the place of `electd` in names and labels.
nameOverride: ""

# FULLNAME, with which every object's name begins. Defaults to `RELEASE-electd`, or to a release's
# name that has `electd` in it.
fullnameOverride: ""

# The cluster's DNS domain.
clusterDomain: "cluster.local"

# `statefulset` or `deployment` runs an application. Without `sharedVoters`, the first has its first
# pods vote, and the second adds witness pods that do. `voters` runs only voters, for other releases
# to share.
layout: "statefulset"

# The application's pods.
replicas: 3

# 1, 3, 5 or 7. Witnesses make up for missing replicas. 0 keeps what is installed, and at first means
# 3, or 1 for a StatefulSet of one replica.
voters: 0

# The number that `voters` is changing from, for tools that cannot see what is installed.
previousVoters: 0

sharedVoters:
  # The namespace of a release with `layout: voters`. With this, the release uses those, and has no
  # voters and no volumes of its own.
  namespace: ""
  # That release's FULLNAME, if it is not `electd`.
  name: ""
  # That release's `election`, if it sets one.
  ensemble: ""

workload:
  # With `false`, your own manifest runs the application, with this chart's named templates.
  create: true
  # The application's container, as in a pod. Without it, the pods run electd alone.
  container: {}
  # `sidecar` leaves the container as it is. `singleton` runs its `command` only on the leader,
  # `sharded` once for each shard held, and `primary` on every replica, with one as the primary.
  mode: "sidecar"
  # How many, with `mode: sharded`.
  shards: 0
  hooks:
    # With `mode: primary`, the shell command that makes the program the primary.
    promote: ""
    # The one that makes it take no more writes.
    demote: ""
    # The one that makes it a replica of the leader.
    follow: ""
    # One that prints how up to date it is. Optional.
    progress: ""
  # Further flags for `electd run` or `supervise`, such as `--stop-signal=QUIT`. They win over those
  # that come from a probe.
  flags: []
  # Further containers. They run on every replica.
  extraContainers: []
  # They run after the sidecar has started.
  initContainers: []
  # As in a pod.
  volumes: []
  # As in a StatefulSet.
  volumeClaimTemplates: []
  # Which of `volumes` the sidecar mounts, such as one for a Unix socket.
  sidecarVolumeMounts: []
  # For the application's pods, or with `layout: voters` for the voters'. They cannot replace those that
  # the chart selects by.
  podLabels: {}
  # The same.
  podAnnotations: {}
  # Defaults to what is installed. At first it is `OrderedReady` where an application's pods vote, and
  # otherwise `Parallel`.
  podManagementPolicy: ""
  # Must cover the application's own shutdown, and `drainTimeout`.
  terminationGracePeriodSeconds: 30

witness:
  # For the witnesses' pods.
  podLabels: {}
  # The same.
  podAnnotations: {}

autoscaling:
  # Adds a HorizontalPodAutoscaler, from `replicas` up. Needs `layout: deployment`.
  enabled: false
  # As in that.
  maxReplicas: 10
  # As in that.
  targetCPUUtilizationPercentage: 80

# The election's name, which the certificate must carry. Defaults to `FULLNAME.NAMESPACE.electd`, and
# on shared voters to `FULLNAME.NAMESPACE`.
election: ""

# How long a lost leader holds up the next. On shared voters, no more than theirs counts.
lease: "1s"

# How long a campaigning application may take to stop, also when its pod ends.
drainTimeout: "10s"

# How long a voter whose pod ends stays while the others have no majority without it. Beside an
# application, the pod's grace period limits that.
leaveTimeoutSeconds: 3600

# Voters grant no new epoch at or below this number, given as text.
epochFloor: ""

# `campaign` if the application uses `Campaign` or its own `electd run`.
candidate: "always"

# A node may lead only while this `http://` or `tcp://` URL answers.
appHealthUrl: ""

# What others are told about the leader, such as `$(POD_IP):8080`.
address: "$(POD_IP)"

# `text` or `json`.
logFormat: "json"

# Any other setting of electd's, such as `log_level: debug`.
settings: {}

# Further variables for electd's container, which `address` and `settings` may refer to.
env: []

# For electd's containers. There is no CPU limit, since a throttled leader can miss its renewals. The
# memory limit covers a node at all of its limits, and the kernel's share of its sockets.
resources: {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "512Mi"}}

# As in a pod. On OpenShift, the ids are left out unless you have changed them.
podSecurityContext: {"runAsNonRoot": true, "runAsUser": 65532, "fsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}}

# As in a pod.
nodeSelector: {}

# As in a pod.
tolerations: []

# Merged over the chart's own, which prefers other nodes and zones for each voter.
affinity: {}

# Take the place of the chart's own, which is over nodes.
topologySpreadConstraints: []

# As in a pod.
priorityClassName: ""

serviceAccount:
  # For the application's pods.
  name: ""
  # Creates it, by default as FULLNAME. `leaderService` does so too, if no name is given.
  create: false
  # For one that the chart creates.
  annotations: {}
  # Gives its token to the application. With `leaderService`, that token can patch pods.
  mountToken: false

persistence:
  # With `false`, voters use an emptyDir. Epochs then rise only if wall clocks agree within one lease.
  enabled: true
  # Of each voter's claim. It uses a few KiB.
  size: "1Gi"
  # Defaults to the cluster's.
  storageClass: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt. Without it or cert-manager, the chart makes `FULLNAME-
  # tls`; on shared voters it waits for that.
  existingSecret: ""
  certManager:
    # For instance `{name: my-ca, kind: ClusterIssuer}`. The issuer must fill in ca.crt.
    issuerRef: {}

service:
  # Requires TLS on port 4042, where other services query and watch, and takes `ForceReelection` there
  # from holders of a certificate.
  tls: false

leaderService:
  # Adds `FULLNAME-leader`, which selects only the leader's pod. It needs the Kubernetes API; the
  # election does not.
  enabled: false
  # As in a Service.
  ports: [{"name": "grpc", "port": 4042, "targetPort": 4042}]
  # As in a Service.
  type: "ClusterIP"
  # As in a Service.
  annotations: {}
  # The same as `serviceAccount.name`.
  serviceAccountName: ""

networkPolicy:
  # Covers the pods that this chart creates.
  enabled: true
  # Who may reach the read-only ports.
  readers: [{"namespaceSelector": {}}]
  # Who may reach the ports of the containers and of `leaderService`, besides the replicas. Empty means
  # anyone.
  clients: []
  # With `layout: voters`, who may reach the voters. They still need a certificate.
  guests: [{"namespaceSelector": {}}]

monitoring:
  # Adds a PodMonitor.
  podMonitor: false
  # Adds the alerts. All cover every election but `ElectdAbsent`, which covers only this release.
  prometheusRule: false
  # Adds a Grafana dashboard, which covers every election too.
  dashboard: false
  # For the PodMonitor and the PrometheusRule.
  labels: {}
