{{/*
`helm upgrade --reuse-values` keeps the defaults of the chart that was installed, so a value that
0.1.0 lacked may be missing. Hence `(.Values.a).b` and `default` throughout.
*/}}

{{- define "electd.name" -}}
{{ default "electd" .Values.nameOverride | trunc 63 | trimAll "-_." }}
{{- end }}

{{/*
Fit for a Service, and short enough for a StatefulSet named FULLNAME-witness, whose revision label has
63 characters at most. A name that had to be changed ends in a hash, so that no two become one.
*/}}
{{- define "electd.fullname" -}}
{{- $name := include "electd.name" . -}}
{{- $full := default (contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name)) .Values.fullnameOverride -}}
{{- if regexMatch "^[a-z]([-a-z0-9]{0,42}[a-z0-9])?$" $full -}}
{{ $full }}
{{- else -}}
{{- $legal := regexReplaceAll "[^a-z0-9]" (lower $full) "-" -}}
{{ regexMatch "^[a-z]" $legal | ternary $legal (print "x" $legal) | trunc 35 | trimSuffix "-" }}-{{ sha256sum $full | trunc 8 }}
{{- end -}}
{{- end }}

{{/* Not empty if this release has no voters of its own. */}}
{{- define "electd.isGuest" -}}
{{ if (.Values.sharedVoters).namespace }}yes{{ end }}
{{- end }}

{{- define "electd.election" -}}
{{- $own := printf "%s.%s" (include "electd.fullname" .) .Release.Namespace -}}
{{ default (include "electd.isGuest" . | empty | ternary (print $own ".electd") $own) .Values.election }}
{{- end }}

{{- define "electd.ensemble" -}}
{{- if include "electd.isGuest" . -}}
{{- with .Values.sharedVoters }}{{ default (printf "%s.%s.electd" (default "electd" .name) .namespace) .ensemble }}{{ end -}}
{{- else -}}
{{ include "electd.election" . }}
{{- end -}}
{{- end }}

{{/* Tells guests of one election from those of another, which must never run side by side. */}}
{{- define "electd.guestOf" -}}
{{- if include "electd.isGuest" . -}}
{{- $voters := print (default "electd" .Values.sharedVoters.name) "." .Values.sharedVoters.namespace -}}
{{ list (include "electd.election" .) (include "electd.ensemble" .) $voters | join " " | sha256sum | trunc 16 }}
{{- end -}}
{{- end }}

{{- define "electd.tlsSecret" -}}
{{ default (printf "%s-tls" (include "electd.fullname" .)) .Values.tls.existingSecret }}
{{- end }}

{{/* The names by which clients reach the Services, as JSON. */}}
{{- define "electd.hosts" -}}
{{- $hosts := list -}}
{{- range list "" "-leader" -}}
  {{- $short := print (include "electd.fullname" $) . -}}
  {{- $long := printf "%s.%s.svc" $short $.Release.Namespace -}}
  {{- $hosts = concat $hosts (list $short $long (print $long "." $.Values.clusterDomain)) -}}
  {{- /* A name that ends in a number would be taken for an IP address. */ -}}
  {{- if not (regexMatch "^[0-9]+$" $.Release.Namespace) }}{{ $hosts = append $hosts (trimSuffix ".svc" $long) }}{{ end -}}
{{- end -}}
{{ without $hosts (include "electd.ensemble" .) | toJson }}
{{- end }}

{{/* Empty if the pods use the namespace's default. */}}
{{- define "electd.serviceAccount" -}}
{{- $given := default .Values.leaderService.serviceAccountName (.Values.serviceAccount).name -}}
{{ if $given }}{{ $given }}{{ else if or .Values.leaderService.enabled (.Values.serviceAccount).create }}{{ include "electd.fullname" . }}{{ end }}
{{- end }}

{{- define "electd.image" -}}
{{- with .Values.image -}}
{{ required "set image.repository" .repository }}:{{ default $.Chart.AppVersion .tag | replace "+" "_" }}{{ with .digest }}@{{ . }}{{ end }}
{{- end -}}
{{- end }}

{{/* Any text as a label's value. */}}
{{- define "electd.labelValue" -}}
{{ regexReplaceAll "[^-A-Za-z0-9_.]" . "_" | trunc 63 | trimAll "-_." | quote }}
{{- end }}

{{- define "electd.selectorLabels" -}}
app.kubernetes.io/name: {{ include "electd.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "electd.labels" -}}
{{ include "electd.selectorLabels" . }}
app.kubernetes.io/version: {{ include "electd.labelValue" .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ include "electd.labelValue" .Release.Service }}
helm.sh/chart: {{ include "electd.labelValue" (printf "%s-%s" .Chart.Name .Chart.Version) }}
{{- end }}

{{/* Takes (list CONTEXT SUFFIX), and may take further labels after those. */}}
{{- define "electd.metadata" -}}
{{- $ := first . -}}
name: {{ print (include "electd.fullname" $) (index . 1) | quote }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{ merge (include "electd.labels" $ | fromYaml) (rest (rest .) | first | default dict) | toJson }}
{{- end }}
