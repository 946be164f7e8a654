{{- $lists := include "electd.lists" . | fromJson }}
{{- $workload := .Values.workload }}
{{- /* Voters that are leaving must run until the change has finished. */}}
{{- $counts := dict "-witness" (max $lists.current.witnesses $lists.previous.witnesses) }}
{{- if eq .Values.layout "voters" }}
{{- $_ := set $counts "" (max $lists.current.pods $lists.previous.pods) }}
{{- else if and $workload.create (eq .Values.layout "statefulset") }}
{{- $_ := set $counts "" (int .Values.replicas) }}
{{- end }}
{{- range $suffix, $replicas := $counts }}
{{- if $replicas }}
{{- $pods := dict "root" $ "witness" (ne $suffix "") }}
{{- $installed := lookup "apps/v1" "StatefulSet" $.Release.Namespace (print (include "electd.fullname" $) $suffix) }}
{{- $claims := include "electd.volumeClaim" $ | fromYamlArray | default list }}
{{- $policy := "Parallel" }}
{{- if not $pods.witness }}
{{- $claims = concat $claims (default list $workload.volumeClaimTemplates) }}
{{- /*
A voter that is needed stays on in its grace period. An application's is short, so there the rollout
itself must wait for an unready voter, which it does only with OrderedReady.
*/}}
{{- if and $workload.container (include "electd.mayVote" $pods) }}{{ $policy = "OrderedReady" }}{{ end }}
{{- end }}
{{- $policy = coalesce (and (not $pods.witness) $workload.podManagementPolicy) ($installed.spec).podManagementPolicy $policy }}
{{- if and $lists.previous (eq $policy "OrderedReady") (not $.Values.persistence.enabled) }}
{{- fail "without volumes, voters between two lists are ready only together, and OrderedReady starts them one by one; so their number cannot change" }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "electd.metadata" (list $ $suffix) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  serviceName: {{ include "electd.peerService" $ }}
  podManagementPolicy: {{ $policy }}
  {{- include "electd.pods" $pods | nindent 2 }}
  {{- with $claims }}
  volumeClaimTemplates: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
