{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $members := dict "podSelector" (dict "matchLabels" (include "electd.podLabels" $ | fromYaml)) }}
{{- $workload := $.Values.workload }}
{{- $ports := list }}
{{- range concat (compact (list $workload.container)) (default list $workload.extraContainers) (default list $workload.initContainers) }}
  {{- range .ports }}{{ $ports = append $ports (dict "port" .containerPort "protocol" (default "TCP" .protocol)) }}{{ end }}
{{- end }}
{{- range $.Values.leaderService.enabled | ternary $.Values.leaderService.ports list }}
  {{- $port := default .port .targetPort }}
  {{- /* electd's own have their rules, which these must not widen. */}}
  {{- if not (or (has (int $port) (list 3888 4040 4042)) (hasPrefix "electd-" (toString $port))) }}
    {{- $ports = append $ports (dict "port" $port "protocol" (default "TCP" .protocol)) }}
  {{- end }}
{{- end }}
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
        - {{ toJson $members }}
        {{- if eq $.Values.layout "voters" }}
        {{- range .guests }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
    - ports: [{port: 4040}, {port: 4042}]
      from: {{ toJson .readers }}
    {{- if $ports }}
    - ports: {{ uniq $ports | toJson }}
      {{- with .clients }}
      from: {{ append . $members | toJson }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
