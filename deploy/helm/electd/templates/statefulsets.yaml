{{- $ensemble := include "electd.ensemble" . | fromYaml }}
{{- $application := and .Values.workload.create (eq .Values.layout "statefulset") | ternary .Values.replicas 0 }}
{{- range $suffix, $replicas := dict "" $application "-witness" $ensemble.witnesses }}
{{- if $replicas }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "electd.metadata" (list $ $suffix) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ include "electd.peerService" $ }}
  podManagementPolicy: Parallel
  {{- include "electd.pods" (dict "root" $ "witness" (ne $suffix "")) | nindent 2 }}
  {{- with include "electd.volumeClaim" $ }}
  volumeClaimTemplates:
    {{- . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
