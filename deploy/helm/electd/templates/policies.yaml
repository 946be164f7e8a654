{{- $voters := int (include "electd.ensemble" . | fromYaml).total }}
{{- /* A budget for a lone voter would only block every drain. */}}
{{- if gt $voters 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "electd.metadata" (list . "") | nindent 2 }}
spec:
  minAvailable: {{ div $voters 2 | add1 }}
  selector:
    {{- include "electd.voterSelector" . | nindent 4 }}
{{- end }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "electd.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "electd.selectorLabels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 3888}]
      from:
        - podSelector:
            matchLabels:
              {{- include "electd.podLabels" $ | nindent 14 }}
    - ports: [{port: 4040}, {port: 4042}]
      from: {{ toJson .readers }}
    {{- with $.Values.workload.container.ports }}
    - ports:
        {{- range . }}
        - {port: {{ .containerPort }}, protocol: {{ default "TCP" .protocol }}}
        {{- end }}
      from: {{ toJson $.Values.networkPolicy.clients }}
    {{- end }}
{{- end }}
{{- end }}
