{{/* The application's container, with its command under `electd run` or `electd supervise` if `workload.mode` says so. */}}

{{/* Not empty in those modes. */}}
{{- define "electd.isWrapped" -}}
{{ if ne (default "sidecar" .Values.workload.mode) "sidecar" }}yes{{ end }}
{{- end }}

{{/* As JSON. */}}
{{- define "electd.application" -}}
{{- $workload := .Values.workload -}}
{{- $container := include "electd.restricted" (merge (deepCopy $workload.container) (dict "name" "application")) | fromJson -}}
{{- if include "electd.isWrapped" . -}}
  {{- $words := list "/.electd/electd" (eq $workload.mode "primary" | ternary "supervise" "run") (include "electd.endpoint" .) -}}
  {{- if eq $workload.mode "sharded" -}}
    {{- $words = concat $words (list (print "--election=" (include "electd.election" .)) (printf "--shards=%d" (int $workload.shards))) -}}
  {{- end -}}
  {{- /* The kubelet would otherwise expand what is meant for the shell. */ -}}
  {{- range $hook, $command := $workload.hooks }}{{ with $command }}{{ $words = append $words (printf "--%s=%s" $hook (replace "$" "$$" .)) }}{{ end }}{{ end -}}
  {{- $given := list -}}
  {{- range $workload.flags }}{{ $given = append $given (splitList "=" . | first) }}{{ end -}}
  {{- $hasCheck := or (has "--health-url" $given) (has "--health-command" $given) (has "--health-exec" $given) -}}
  {{- if not $hasCheck -}}
    {{- range include "electd.healthFlags" (dict "container" $container "mode" $workload.mode) | fromJsonArray -}}
      {{- if not (has (splitList "=" . | first) $given) }}{{ $words = append $words . }}{{ end -}}
    {{- end -}}
  {{- end -}}
  {{- /* Under `supervise` the program runs on every replica, so its probes hold there. */ -}}
  {{- if ne $workload.mode "primary" }}{{ $container = omit $container "livenessProbe" "readinessProbe" "startupProbe" }}{{ end -}}
  {{- $_ := set $container "command" (concat $words (default list $workload.flags) (list "--") $container.command) -}}
  {{- $address := dict "name" "ELECTD_POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP")) -}}
  {{- $_ := set $container "env" (append (default list $container.env) $address) -}}
  {{- $mount := dict "name" "electd-binary" "mountPath" "/.electd" "readOnly" true -}}
  {{- $_ := set $container "volumeMounts" (append (default list $container.volumeMounts) $mount) -}}
{{- end -}}
{{ toJson $container }}
{{- end }}

{{/* Takes a container, and adds what the restricted Pod Security level asks for, unless it says otherwise. */}}
{{- define "electd.restricted" -}}
{{- $restricted := dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) -}}
{{- /* Kubernetes takes neither of these without escalation. */ -}}
{{- if or (.securityContext).privileged (has "CAP_SYS_ADMIN" (default list ((.securityContext).capabilities).add)) }}{{ $restricted = dict }}{{ end -}}
{{ mergeOverwrite (dict "securityContext" $restricted) (deepCopy .) | toJson }}
{{- end }}

{{/* Takes (dict "container" CONTAINER "mode" MODE), and gives the flags that do its probe's work, as JSON. */}}
{{- define "electd.healthFlags" -}}
{{- $container := .container -}}
{{- $mode := .mode -}}
{{- $flags := list -}}
{{- with coalesce $container.livenessProbe $container.readinessProbe $container.startupProbe -}}
  {{- $target := default .tcpSocket .httpGet -}}
  {{- $problem := "" -}}
  {{- if .exec -}}
    {{- range .exec.command }}{{ $flags = append $flags (print "--health-exec=" .) }}{{ end -}}
  {{- else if not $target -}}
    {{- $problem = "electd makes only httpGet, tcpSocket and exec checks" -}}
  {{- else if or (eq (default "HTTP" $target.scheme) "HTTPS") $target.httpHeaders -}}
    {{- $problem = "electd's check sends no headers, and uses no TLS" -}}
  {{- else if eq $mode "sharded" -}}
    {{- $problem = "the copies for the shards cannot share a port, so only an exec probe can check each" -}}
  {{- else -}}
    {{- $port := $target.port -}}
    {{- range $container.ports }}{{ if eq (toString .name) (toString $target.port) }}{{ $port = .containerPort }}{{ end }}{{ end -}}
    {{- if not (int $port) }}{{ fail (printf "workload.container has no port named %v, which its probe uses" $port) }}{{ end -}}
    {{- $host := default "$(ELECTD_POD_IP)" $target.host -}}
    {{- $server := printf (or (not $target.host) (contains ":" $host) | ternary "[%s]:%d" "%s:%d") $host (int $port) -}}
    {{- $path := default "" $target.path | trimPrefix "/" | replace "$" "$$" | replace " " "%20" -}}
    {{- $flags = list (empty .httpGet | ternary (print "--health-url=tcp://" $server) (printf "--health-url=http://%s/%s" $server $path)) -}}
  {{- end -}}
  {{- if and $problem (ne $mode "primary") -}}
    {{- fail (printf "the probe of workload.container would fail on the standbys, and cannot be moved to `electd run`: %s. Change or remove it, or give a check in workload.flags" $problem) -}}
  {{- else if $flags -}}
    {{- $flags = concat $flags (list
      (printf "--health-interval=%ds" (default 10 .periodSeconds | int))
      (printf "--health-timeout=%ds" (default 1 .timeoutSeconds | int))
      (printf "--health-failures=%d" (default 3 .failureThreshold | int)))
    -}}
    {{- $start := 0 -}}
    {{- range compact (list $container.startupProbe .) -}}
      {{- $start = add $start .initialDelaySeconds (mul (default 10 .periodSeconds) (default 3 .failureThreshold)) -}}
    {{- end -}}
    {{- if ne $mode "primary" }}{{ $flags = append $flags (printf "--health-start=%ds" (max 60 $start)) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{ toJson $flags }}
{{- end }}
