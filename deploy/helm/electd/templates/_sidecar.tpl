{{/*
For your own manifests, with this chart as a dependency. Each takes `.Subcharts.electd`.
docs/kubernetes.md shows where they go.
*/}}

{{/* Among the pod's labels. */}}
{{- define "electd.podLabels" -}}
electd/election: {{ include "electd.fullname" . | quote }}
{{- with include "electd.guestOf" . }}
electd/guest-of: {{ quote . }}
{{- end }}
{{- end }}

{{/* Among the pod's initContainers: a native sidecar starts before the application, and outlives it. */}}
{{- define "electd.sidecar" -}}
- restartPolicy: Always
  # Its SIGTERM comes only once the application has ended, but this hook runs at once.
  lifecycle: {preStop: {exec: {command: [/electd, cordon, --leaving, {{ include "electd.endpoint" . | quote }}]}}}
  {{- include "electd.container" (dict "root" . "witness" false) | nindent 2 }}
{{- end }}

{{/* Among the pod's volumes. */}}
{{- define "electd.volumes" -}}
{{ include "electd.podVolumes" (dict "root" . "witness" false) }}
{{- end }}

{{/* The rest are for a StatefulSet whose pods vote. Its name must be "electd.fullname". */}}

{{/* Its serviceName. */}}
{{- define "electd.peerService" -}}
{{ include "electd.fullname" . }}-peers
{{- end }}

{{/* Among its volumeClaimTemplates. */}}
{{- define "electd.volumeClaim" -}}
{{- with .Values.persistence }}{{ if and .enabled (not (include "electd.isGuest" $)) -}}
- metadata: {name: electd-data}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: {{ quote .size }}}}
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
{{- end }}{{ end }}
{{- end }}

{{/* Among the pod's topologySpreadConstraints. */}}
{{- define "electd.spread" -}}
{{ include "electd.hostSpread" (dict "root" . "witness" false) }}
{{- end }}

{{/* As the pod's affinity. */}}
{{- define "electd.affinity" -}}
{{ include "electd.antiAffinity" (dict "root" . "witness" false) }}
{{- end }}
