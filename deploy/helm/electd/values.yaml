image:
  # Where you pushed the image that deploy/Dockerfile builds. Required.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""
clusterDomain: cluster.local

# statefulset: the application's first pods vote, and the rest are guests.
# deployment: witness pods vote, and every application pod is a guest.
layout: statefulset
replicas: 3
# How many voters: 1, 3, 5 or 7. Witnesses make up for missing replicas.
# 0 means 3, or 1 for a StatefulSet of one replica, and is fixed at the first install.
voters: 0

workload:
  # false: your own manifest runs the application, with this chart's named templates.
  create: true
  # The application's container, as in a pod spec. Without it, the pods run electd alone.
  container: {}
  volumes: []
  podLabels: {}
  podAnnotations: {}
  # Must cover the application's own shutdown, and drainTimeout.
  terminationGracePeriodSeconds: 30

# Deployment layout only.
autoscaling:
  enabled: false
  maxReplicas: 10
  targetCPUUtilizationPercentage: 80

# Defaults to FULLNAME.NAMESPACE.electd. Certificates must carry it as a DNS name.
election: ""
lease: 1s
drainTimeout: 10s
# Voters grant no new epoch at or below this number, given as text. See docs/troubleshooting.md.
epochFloor: ""
# always, or campaign if the application uses Campaign or `electd run`.
candidate: always
appHealthUrl: ""
# What other services are told about the leader, such as "$(POD_IP):8080".
address: $(POD_IP)
logFormat: json

# No CPU limit: a throttled leader can miss its renewals.
# The memory limit covers a node at all of its limits, and the kernel's share of its sockets.
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 512Mi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []
priorityClassName: ""

persistence:
  # false uses emptyDir. Epochs then rise only if wall clocks agree within one lease.
  enabled: true
  size: 1Gi
  storageClass: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt. Without it or certManager, the chart makes one.
  existingSecret: ""
  certManager:
    # For instance {name: my-ca, kind: ClusterIssuer}. The issuer must fill in ca.crt.
    issuerRef: {}

# The Service through which other services query and watch.
service:
  # Require TLS there, and take ForceReelection from holders of a member's certificate.
  tls: false

# A Service that selects only the leader's pod. It needs the Kubernetes API; the election does not.
leaderService:
  enabled: false
  ports:
    - {name: grpc, port: 4042, targetPort: 4042}
  # With workload.create=false: your pods' service account, which gets the Role.
  serviceAccountName: ""

# Covers the pods that this chart creates.
networkPolicy:
  enabled: true
  # Who may reach the read-only ports.
  readers:
    - namespaceSelector: {}
  # Who may reach the ports that workload.container declares. Empty means anyone.
  clients: []

monitoring:
  podMonitor: false
  # The rules and the dashboard cover every election, so one release with them is enough.
  prometheusRule: false
  dashboard: false
  labels: {}
