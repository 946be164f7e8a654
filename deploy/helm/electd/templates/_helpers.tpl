{{- define "electd.name" -}}
{{ default "electd" .Values.nameOverride | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Short enough for a StatefulSet named FULLNAME-witness, whose revision label has 63 characters at most. */}}
{{- define "electd.fullname" -}}
{{- $name := include "electd.name" . -}}
{{- $full := default (contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name)) .Values.fullnameOverride -}}
{{- if gt (len $full) 44 }}{{ $full | trunc 35 | trimSuffix "-" }}-{{ sha256sum $full | trunc 8 }}{{ else }}{{ $full }}{{ end -}}
{{- end }}

{{- define "electd.election" -}}
{{ default (printf "%s.%s.electd" (include "electd.fullname" .) .Release.Namespace) .Values.election }}
{{- end }}

{{- define "electd.tlsSecret" -}}
{{ default (printf "%s-tls" (include "electd.fullname" .)) .Values.tls.existingSecret }}
{{- end }}

{{- define "electd.selectorLabels" -}}
app.kubernetes.io/name: {{ include "electd.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "electd.labels" -}}
{{ include "electd.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | quote }}
{{- end }}

{{/* Takes (list CONTEXT SUFFIX). */}}
{{- define "electd.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "electd.fullname" $) (last .) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "electd.labels" $ | nindent 2 }}
{{- end }}

{{/*
Who votes, as YAML: {total, pods, witnesses}. An upgrade keeps what the install chose unless
`voters` asks for another number, so changing `replicas` never changes the voter list.
*/}}
{{- define "electd.ensemble" -}}
{{- $replicas := eq .Values.layout "statefulset" | ternary (int .Values.replicas) 0 -}}
{{- $total := int (default (eq $replicas 1 | ternary 1 3) .Values.voters) -}}
{{- $pods := min $replicas $total -}}
{{- $service := lookup "v1" "Service" .Release.Namespace (include "electd.peerService" .) -}}
{{- with dig "metadata" "annotations" "electd/ensemble" "" $service | fromYaml -}}
  {{- if or (not $.Values.voters) (eq (int .total) $total) -}}
    {{- $total = int .total -}}
    {{- $pods = int .pods -}}
  {{- end -}}
{{- end -}}
{{- if gt (int $pods) $replicas -}}
  {{- fail (printf "%d of the application's pods vote, so it must stay a StatefulSet of that many or more; see \"Changing the voter list\" in docs/kubernetes.md" $pods) -}}
{{- end -}}
{total: {{ $total }}, pods: {{ $pods }}, witnesses: {{ sub $total $pods }}}
{{- end }}

{{/* Witnesses have ids of their own, so that no id ever passes from one pod to another. */}}
{{- define "electd.voters" -}}
{{- $ensemble := include "electd.ensemble" . | fromYaml -}}
{{- $name := include "electd.fullname" . -}}
{{- $domain := printf "%s.%s.svc.%s." (include "electd.peerService" .) .Release.Namespace .Values.clusterDomain -}}
{{- $voters := list -}}
{{- range until (int $ensemble.pods) }}{{ $voters = append $voters (printf "%d=%s-%d.%s:3888" (add . 1) $name . $domain) }}{{ end -}}
{{- range until (int $ensemble.witnesses) }}{{ $voters = append $voters (printf "%d=%s-witness-%d.%s:3888" (add . 101) $name . $domain) }}{{ end -}}
{{ join "," $voters }}
{{- end }}

{{/* The voters are the first pods of the StatefulSets. */}}
{{- define "electd.voterSelector" -}}
{{- $ensemble := include "electd.ensemble" . | fromYaml -}}
matchLabels:
  {{- include "electd.podLabels" . | nindent 2 }}
{{- if eq .Values.layout "deployment" }}
  app.kubernetes.io/component: witness
{{- end }}
matchExpressions:
  - key: apps.kubernetes.io/pod-index
    operator: In
    values: {{ until (int (max $ensemble.pods $ensemble.witnesses)) | toStrings | toJson }}
{{- end }}

{{/* Takes (dict "root" CONTEXT "witness" BOOLEAN). */}}
{{- define "electd.container" -}}
{{- $ := .root -}}
{{- $witness := .witness -}}
{{- with $.Values -}}
name: electd
image: {{ printf "%s:%s" (required "set image.repository" .image.repository) (default $.Chart.AppVersion .image.tag) | quote }}
imagePullPolicy: {{ .image.pullPolicy }}
args: [serve]
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: ELECTD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  - {name: ELECTD_ELECTION, value: {{ include "electd.election" $ | quote }}}
  - {name: ELECTD_VOTERS, value: {{ include "electd.voters" $ | quote }}}
  - {name: ELECTD_LEASE, value: {{ .lease | quote }}}
  - {name: ELECTD_LOG_FORMAT, value: {{ .logFormat | quote }}}
  - {name: ELECTD_HTTP, value: ":4040"}
  - {name: ELECTD_GRPC_PUBLIC, value: ":4042"}
  - {name: ELECTD_GRPC_PUBLIC_TLS, value: {{ .service.tls | quote }}}
  - {name: ELECTD_DATA_DIR, value: /data/electd}
  - {name: ELECTD_TLS_CERT, value: /tls/tls.crt}
  - {name: ELECTD_TLS_KEY, value: /tls/tls.key}
  - {name: ELECTD_TLS_CA, value: /tls/ca.crt}
  - {name: ELECTD_CANDIDATE, value: {{ $witness | ternary "never" .candidate }}}
  {{- with .epochFloor }}
  - {name: ELECTD_EPOCH_FLOOR, value: {{ quote . }}}
  {{- end }}
  {{- if not $witness }}
  - {name: ELECTD_ADDRESS, value: {{ .address | quote }}}
  - {name: ELECTD_DRAIN_TIMEOUT, value: {{ .drainTimeout | quote }}}
  {{- with .appHealthUrl }}
  - {name: ELECTD_APP_HEALTH_URL, value: {{ quote . }}}
  {{- end }}
  {{- if .leaderService.enabled }}
  - {name: ELECTD_LEADER_LABEL, value: "electd/leader={{ include "electd.fullname" $ }}"}
  {{- end }}
  {{- end }}
ports:
  - {name: electd-peer, containerPort: 3888}
  - {name: electd-http, containerPort: 4040}
  - {name: electd-grpc, containerPort: 4042}
readinessProbe: {httpGet: {path: /readyz, port: 4040}, periodSeconds: 2}
livenessProbe: {httpGet: {path: /livez, port: 4040}, timeoutSeconds: 6}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .resources }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
volumeMounts:
  - {name: electd-tls, mountPath: /tls, readOnly: true}
  {{- if or $witness (eq .layout "statefulset") }}
  - {name: electd-data, mountPath: /data}
  {{- end }}
  {{- if and .leaderService.enabled (not $witness) }}
  - {name: electd-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes (dict "root" CONTEXT "witness" BOOLEAN). */}}
{{- define "electd.podVolumes" -}}
{{- $values := .root.Values -}}
- name: electd-tls
  secret:
    secretName: {{ include "electd.tlsSecret" .root | quote }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
{{- if and (not $values.persistence.enabled) (or .witness (eq $values.layout "statefulset")) }}
- {name: electd-data, emptyDir: {}}
{{- end }}
{{- if and $values.leaderService.enabled (not .witness) }}
- name: electd-token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}
{{- end }}

{{/* The selector and pod template of a workload. Takes (dict "root" CONTEXT "witness" BOOLEAN). */}}
{{- define "electd.pods" -}}
{{- $ := .root -}}
{{- $component := .witness | ternary "witness" "application" -}}
{{- $workload := .witness | ternary dict $.Values.workload -}}
selector:
  matchLabels:
    {{- include "electd.selectorLabels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
template:
  metadata:
    labels:
      {{- include "electd.labels" $ | nindent 6 }}
      {{- include "electd.podLabels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
      {{- with $workload.podLabels }}{{ toYaml . | nindent 6 }}{{ end }}
    annotations: {{ default dict $workload.podAnnotations | toJson }}
  spec:
    automountServiceAccountToken: false
    enableServiceLinks: false
    {{- if and $.Values.leaderService.enabled (not .witness) }}
    serviceAccountName: {{ include "electd.serviceAccount" $ | quote }}
    {{- end }}
    terminationGracePeriodSeconds: {{ default 10 $workload.terminationGracePeriodSeconds }}
    securityContext: {{ toJson $.Values.podSecurityContext }}
    imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
    nodeSelector: {{ toJson $.Values.nodeSelector }}
    tolerations: {{ toJson $.Values.tolerations }}
    priorityClassName: {{ quote $.Values.priorityClassName }}
    {{- if or .witness (eq $.Values.layout "statefulset") }}
    topologySpreadConstraints:
      {{- include "electd.spread" $ | nindent 6 }}
    {{- end }}
    {{- if $workload.container }}
    initContainers:
      {{- include "electd.sidecar" $ | nindent 6 }}
    containers:
      {{- $restricted := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) }}
      - {{ mergeOverwrite (dict "name" "application" "securityContext" $restricted) (deepCopy $workload.container) | toJson }}
    {{- else }}
    containers:
      - {{ include "electd.container" . | indent 8 | trim }}
    {{- end }}
    volumes:
      {{- include "electd.podVolumes" . | nindent 6 }}
      {{- with $workload.volumes }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}

{{- define "electd.serviceAccount" -}}
{{ default (include "electd.fullname" .) .Values.leaderService.serviceAccountName }}
{{- end }}
