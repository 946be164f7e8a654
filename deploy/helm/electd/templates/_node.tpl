{{/* electd's own container and volumes. Each takes (dict "root" CONTEXT "witness" BOOLEAN). */}}

{{/* As JSON. */}}
{{- define "electd.settings" -}}
{{- $ := .root -}}
{{- $values := $.Values -}}
{{- $settings := dict
  "election" (include "electd.election" $) "ensemble" (include "electd.ensemble" $)
  "voters" (include "electd.entrance" $) "lease" $values.lease "log_format" $values.logFormat
  "http" ":4040" "grpc_public" ":4042" "grpc_public_tls" $values.service.tls "data_dir" "/data/electd"
  "tls_cert" "/tls/tls.crt" "tls_key" "/tls/tls.key" "tls_ca" "/tls/ca.crt"
  "candidate" $values.candidate "address" $values.address "drain_timeout" $values.drainTimeout
  "app_health_url" $values.appHealthUrl
-}}
{{- if include "electd.mayVote" . -}}
  {{- $lists := include "electd.lists" $ | fromJson -}}
  {{- $_ := set $settings "voters" (include "electd.addresses" (list $ $lists.current)) -}}
  {{- $_ := set $settings "previous_voters" (include "electd.addresses" (list $ $lists.previous)) -}}
  {{- $_ := set $settings "epoch_floor" (default "" $values.epochFloor) -}}
  {{- $_ := set $settings "leave_timeout" (print (include "electd.leaveSeconds" $) "s") -}}
{{- end -}}
{{- if $values.leaderService.enabled }}{{ $_ := set $settings "leader_label" (print "electd/leader=" (include "electd.fullname" $)) }}{{ end -}}
{{- range $key, $value := $values.settings }}{{ $_ := set $settings $key $value }}{{ end -}}
{{- if .witness -}}
  {{- $settings = set (omit $settings "address" "drain_timeout" "app_health_url" "leader_label" "zxid" "grpc") "candidate" "never" -}}
{{- else if has $values.workload.mode (list "singleton" "primary") -}}
  {{- $_ := set $settings "candidate" "campaign" -}}
{{- end -}}
{{ toJson $settings }}
{{- end }}

{{/* These two take CONTEXT. */}}
{{- define "electd.leaveSeconds" -}}
{{ hasKey .Values "leaveTimeoutSeconds" | ternary .Values.leaveTimeoutSeconds 3600 | int }}
{{- end }}

{{- define "electd.endpoint" -}}
--endpoint={{ default "127.0.0.1:4041" (.Values.settings).grpc }}
{{- end }}

{{/* What each container of electd's own image has. Takes CONTEXT. */}}
{{- define "electd.confined" -}}
image: {{ include "electd.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "electd.container" -}}
{{- $ := .root -}}
name: electd
{{ include "electd.confined" $ }}
args: [serve]
env:
  - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  - {name: ELECTD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
  {{- range $.Values.env }}
  - {{ toJson . }}
  {{- end }}
  {{- range $key, $value := include "electd.settings" . | fromJson }}
  {{- with kindIs "string" $value | ternary $value (toJson $value) }}
  - {name: ELECTD_{{ upper $key }}, value: {{ toJson . }}}
  {{- end }}
  {{- end }}
ports:
  - {name: electd-peer, containerPort: 3888}
  - {name: electd-http, containerPort: 4040}
  - {name: electd-grpc, containerPort: 4042}
readinessProbe: {httpGet: {path: /readyz, port: 4040}, periodSeconds: 2}
livenessProbe: {httpGet: {path: /livez, port: 4040}, timeoutSeconds: 6, terminationGracePeriodSeconds: 10}
volumeMounts:
  - {name: electd-tls, mountPath: /tls, readOnly: true}
  {{- if include "electd.mayVote" . }}
  - {name: electd-data, mountPath: /data}
  {{- end }}
  {{- if not .witness }}
  {{- if $.Values.leaderService.enabled }}
  - {name: electd-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  {{- end }}
  {{- range $.Values.workload.sidecarVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "electd.podVolumes" -}}
{{- $values := .root.Values -}}
- name: electd-tls
  secret:
    secretName: {{ include "electd.tlsSecret" .root | quote }}
    items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}, {key: ca.crt, path: ca.crt}]
{{- if and (not $values.persistence.enabled) (include "electd.mayVote" .) }}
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
