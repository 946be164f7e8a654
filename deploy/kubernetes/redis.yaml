# Three Redis servers with one primary, on the shared voters of docs/kubernetes.md.
# Clients write to the Service `redis-leader`. See docs/redis.md. From the repository's root:
#
#   kubectl -n infra get secret electd-tls -o json |
#     kubectl -n infra exec -i electd-0 -- /electd certs --ca - --election redis --secret redis-tls |
#     kubectl create -f -
#   kubectl create secret generic redis --from-literal password="$(openssl rand -hex 16)"
#   kubectl create configmap redis-hook --from-file examples/redis/hook
#   kubectl apply -f THIS_FILE
#
# Set the images first. On OpenShift, remove runAsUser and fsGroup.
apiVersion: v1
kind: Service
metadata: {name: redis-leader}
spec:
  selector: {electd/leader: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  clusterIP: None
  selector: {app: redis}
  ports: [{name: redis, port: 6379}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: redis}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: redis}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # Add a name for each further replica.
  - {apiGroups: [""], resources: [pods], verbs: [patch], resourceNames: [redis-0, redis-1, redis-2]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: redis}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: redis}
subjects: [{kind: ServiceAccount, name: redis}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: redis}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: redis}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  replicas: 3
  serviceName: redis
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      serviceAccountName: redis
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999, seccompProfile: {type: RuntimeDefault}}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: redis}}}}
      initContainers:
        - name: electd-install
          image: localhost/electd:dev
          args: [install, /.electd/electd]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: electd-binary, mountPath: /.electd}]
      containers:
        - name: redis
          image: redis:7
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: redis, key: password}}}
          command:
            - /.electd/electd
            - supervise
            - --voters=electd-voters.infra.svc:3888
            - --ensemble=electd.infra.electd
            - --election=redis
            - --tls-ca=/tls/ca.crt
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --address=$(POD_IP)
            - --grpc=127.0.0.1:4041
            - --http=:4040
            - --leader-label=electd/leader=redis
            - --promote=/hooks/hook promote
            - --demote=/hooks/hook demote
            - --follow=/hooks/hook follow
            - --progress=/hooks/hook progress
            - --
          # It starts as a replica of nobody.
          args:
            - redis-server
            - --replicaof
            - 127.0.0.1
            - "0"
            - --dir
            - /data
            - --appendonly
            - "yes"
            - --repl-diskless-sync-delay
            - "0"
            - --requirepass
            - $(REDISCLI_AUTH)
            - --masterauth
            - $(REDISCLI_AUTH)
          ports:
            - {name: redis, containerPort: 6379}
            - {name: electd-http, containerPort: 4040}
          # So a rollout goes on only when the last replica has caught up.
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli INFO replication | grep -q -e ^role:master -e ^master_link_status:up"]}
            periodSeconds: 2
          livenessProbe: {httpGet: {path: /livez, port: 4040}, timeoutSeconds: 6}
          # Add what Redis needs. With no request, a busy host can starve `supervise` until it fails over.
          resources: {requests: {cpu: 10m}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: hooks, mountPath: /hooks, readOnly: true}
            - {name: electd-binary, mountPath: /.electd, readOnly: true}
            - {name: electd-tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: hooks, configMap: {name: redis-hook, defaultMode: 0555}}
        - {name: electd-binary, emptyDir: {}}
        - {name: electd-tls, secret: {secretName: redis-tls}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
