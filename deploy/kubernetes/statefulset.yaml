# electd beside a StatefulSet's application. The first three pods vote; further ones are guests.
#
#   electd certs --election web --out web-certs
#   kubectl create secret generic web-tls --from-file web-certs/tls.crt --from-file web-certs/tls.key --from-file web-certs/ca.crt
#   kubectl apply -f THIS_FILE
#
# Set the image first. On OpenShift, remove fsGroup.
# The Helm chart adds spreading, a NetworkPolicy and a Service for readers.
apiVersion: v1
kind: ConfigMap
metadata: {name: web-electd}
data:
  ELECTD_ELECTION: web
  ELECTD_VOTERS: 1=web-0.web-peers:3888,2=web-1.web-peers:3888,3=web-2.web-peers:3888
  ELECTD_HTTP: ":4040"
  ELECTD_TLS_CERT: /tls/tls.crt
  ELECTD_TLS_KEY: /tls/tls.key
  ELECTD_TLS_CA: /tls/ca.crt
---
apiVersion: v1
kind: Service
metadata: {name: web-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: web}
  ports: [{name: tcp-peer, port: 3888, appProtocol: tcp}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: web}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  replicas: 3
  serviceName: web-peers
  # With Parallel, a rollout would take a second voter while one is down.
  podManagementPolicy: OrderedReady
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: electd
          image: localhost/electd:dev
          restartPolicy: Always
          lifecycle: {preStop: {exec: {command: [/electd, cordon, --leaving]}}}
          envFrom: [{configMapRef: {name: web-electd}}]
          readinessProbe: {httpGet: {path: /readyz, port: 4040}, periodSeconds: 2}
          livenessProbe: {httpGet: {path: /livez, port: 4040}, timeoutSeconds: 6}
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: electd-tls, mountPath: /tls}
            - {name: electd-data, mountPath: /data}
      containers:
        # Your application goes here. It finds electd at 127.0.0.1:4041 and 127.0.0.1:4040.
        - name: application
          image: localhost/electd:dev
          args: [watch]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes: [{name: electd-tls, secret: {secretName: web-tls}}]
  volumeClaimTemplates:
    - metadata: {name: electd-data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
