{{/* What every pod of the chart has. Takes CONTEXT. */}}
{{- define "electd.podBasics" -}}
{{- $security := deepCopy (default dict .Values.podSecurityContext) -}}
{{- /* OpenShift assigns each namespace its ids, and rejects any other. */ -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
  {{- range list "runAsUser" "fsGroup" }}{{ if eq (get $security . | int) 65532 }}{{ $security = omit $security . }}{{ end }}{{ end -}}
{{- end -}}
enableServiceLinks: false
securityContext: {{ toJson $security }}
{{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes (dict "root" CONTEXT "witness" BOOLEAN), and selects the pods that these should keep away from. */}}
{{- define "electd.siblings" -}}
{{- if include "electd.mayVote" . -}}
{{ include "electd.voterSelector" .root | fromYaml | toJson }}
{{- else -}}
{{- $witnesses := dict "key" "app.kubernetes.io/component" "operator" "NotIn" "values" (list "witness") -}}
{{ dict "matchLabels" (include "electd.podLabels" .root | fromYaml) "matchExpressions" (list $witnesses) | toJson }}
{{- end -}}
{{- end }}

{{/*
The next two take the same. The scheduler leaves a node out of every soft spread constraint if it lacks
the label of one. So zones, which not all nodes have, are only among the affinities.
*/}}
{{- define "electd.hostSpread" -}}
- {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {{ include "electd.siblings" . }}}
{{- end }}

{{- define "electd.antiAffinity" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - {weight: 100, podAffinityTerm: {topologyKey: {{ . }}, labelSelector: {{ include "electd.siblings" $ }}}}
    {{- end }}
{{- end }}

{{/* The selector and pod template of a workload. Takes (dict "root" CONTEXT "witness" BOOLEAN). */}}
{{- define "electd.pods" -}}
{{- $ := .root -}}
{{- $workload := .witness | ternary (default dict $.Values.witness) $.Values.workload -}}
{{- $selector := set (include "electd.selectorLabels" $ | fromYaml) "app.kubernetes.io/component" (.witness | ternary "witness" "application") -}}
{{- /* A selector cannot change, so no rollout can run two elections' leaders side by side. */ -}}
{{- with include "electd.guestOf" $ }}{{ $_ := set $selector "electd/guest-of" . }}{{ end -}}
{{- $grace := default 10 $workload.terminationGracePeriodSeconds -}}
{{- if and (include "electd.mayVote" .) (not $workload.container) }}{{ $grace = include "electd.leaveSeconds" $ | add $grace }}{{ end -}}
selector:
  matchLabels: {{ toJson $selector }}
template:
  metadata:
    labels: {{ merge dict $selector (include "electd.podLabels" $ | fromYaml) (default dict $workload.podLabels) (include "electd.labels" $ | fromYaml) | toJson }}
    annotations: {{ default dict $workload.podAnnotations | toJson }}
  spec:
    {{- include "electd.podBasics" $ | nindent 4 }}
    automountServiceAccountToken: {{ and (not .witness) (not (empty ($.Values.serviceAccount).mountToken)) }}
    {{- with and (not .witness) (include "electd.serviceAccount" $) }}
    serviceAccountName: {{ quote . }}
    {{- end }}
    terminationGracePeriodSeconds: {{ int $grace }}
    affinity: {{ mergeOverwrite (include "electd.antiAffinity" . | fromYaml) (default dict $.Values.affinity | deepCopy) | toJson }}
    topologySpreadConstraints: {{ default (include "electd.hostSpread" . | fromYamlArray) $.Values.topologySpreadConstraints | toJson }}
    initContainers:
      {{- if $workload.container }}
      {{- include "electd.sidecar" $ | nindent 6 }}
      {{- if include "electd.isWrapped" $ }}
      - name: electd-install
        {{- include "electd.confined" $ | nindent 8 }}
        args: [install, /.electd/electd]
        volumeMounts: [{name: electd-binary, mountPath: /.electd}]
      {{- end }}
      {{- end }}
      {{- range $workload.initContainers }}
      - {{ include "electd.restricted" . }}
      {{- end }}
    containers:
      {{- if $workload.container }}
      - {{ include "electd.application" $ }}
      {{- else }}
      - {{ include "electd.container" . | indent 8 | trim }}
      {{- end }}
      {{- range $workload.extraContainers }}
      - {{ include "electd.restricted" . }}
      {{- end }}
    volumes:
      {{- include "electd.podVolumes" . | nindent 6 }}
      {{- if and $workload.container (include "electd.isWrapped" $) }}
      - {name: electd-binary, emptyDir: {}}
      {{- end }}
      {{- range $workload.volumes }}
      - {{ toJson . }}
      {{- end }}
{{- end }}
