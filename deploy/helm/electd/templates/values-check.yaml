{{- /* Refuses values that the schema cannot judge. It renders nothing. Helm goes backwards through the alphabet, so this comes early. */}}
{{- $values := .Values }}
{{- $workload := .Values.workload }}
{{- $container := default dict $workload.container }}
{{- $mode := default "sidecar" $workload.mode }}
{{- $isGuest := include "electd.isGuest" . }}
{{- $hooks := default dict $workload.hooks }}
{{- $autoscaling := .Values.autoscaling }}
{{- range $why, $isSo := dict
  "autoscaling needs layout=deployment and workload.create" (and $autoscaling.enabled (not (and $workload.create (eq $values.layout "deployment"))))
  "autoscaling.maxReplicas is below replicas" (and $autoscaling.enabled (lt (int $autoscaling.maxReplicas) (int $values.replicas)))
  "layout=voters runs only the voters, so it takes no workload and no sharedVoters" (and (eq $values.layout "voters") (or $container $isGuest (not $workload.create)))
  "with sharedVoters this release has no voters, so it takes no voters, previousVoters or epochFloor" (and $isGuest (or $values.voters $values.previousVoters $values.epochFloor))
  "with sharedVoters, `election` must differ from the voters' own name" (and $isGuest (eq (include "electd.election" .) (include "electd.ensemble" .)))
  "sharedVoters needs a namespace" (and (not $isGuest) (or ($values.sharedVoters).name ($values.sharedVoters).ensemble))
  "previousVoters needs another number in `voters`; to go back, swap the two" (and $values.previousVoters (has (int $values.voters) (list 0 (int $values.previousVoters))))
  "workload.container needs an image" (and $container (not $container.image))
  "workload.mode needs workload.container.command, since the chart cannot see an image's own entry point" (and (ne $mode "sidecar") (not $container.command))
  "workload.mode needs workload.create" (and (ne $mode "sidecar") (not $workload.create))
  "workload.flags are for `electd run` or `supervise`, so they need a workload.mode" (and (eq $mode "sidecar") $workload.flags)
  "workload.mode=sharded and workload.shards go together" (ne (eq $mode "sharded") (not (empty $workload.shards)))
  "workload.mode=primary needs the hooks promote, demote and follow" (and (eq $mode "primary") (not (and $hooks.promote $hooks.demote $hooks.follow)))
  "workload.hooks need workload.mode=primary" (and (ne $mode "primary") (values $hooks | compact))
  "shards have no one leader, so workload.mode=sharded takes no leaderService" (and (eq $mode "sharded") $values.leaderService.enabled)
  "appHealthUrl would fail on the standbys, so none could ever lead; give the container a probe instead" (and (has $mode (list "singleton" "sharded")) (or $values.appHealthUrl ($values.settings).app_health_url))
  "workload.volumeClaimTemplates need layout=statefulset" (and $workload.volumeClaimTemplates (ne $values.layout "statefulset"))
  "set serviceAccount.name to the service account of your pods" (and $values.leaderService.enabled (not (or $workload.create $values.leaderService.serviceAccountName ($values.serviceAccount).name)))
}}
{{- if $isSo }}{{ fail $why }}{{ end }}
{{- end }}

{{- range list "election" "ensemble" "voters" "previous_voters" "zoo_cfg" "id" "name" "peer_listen" "http" "data_dir" "tls_cert" "tls_key" "tls_ca" "leave_timeout" }}
{{- if hasKey (default dict $values.settings) . }}
{{- fail (printf "settings.%s is the chart's to set, since its other objects must agree; docs/chart-values.md has the values for that" .) }}
{{- end }}
{{- end }}
{{- range $values.env }}
{{- if eq .name "POD_IP" }}{{ fail "the chart sets POD_IP itself, so leave it out of `env`" }}{{ end }}
{{- if hasPrefix "ELECTD_" .name }}{{ fail (printf "give %s in `settings`, and not in `env`" .name) }}{{ end }}
{{- end }}

{{- $containers := concat (compact (list (and $container (merge (deepCopy $container) (dict "name" "application"))))) (default list $workload.extraContainers) (default list $workload.initContainers) }}
{{- range $kind, $things := dict "container" $containers "volume" (default list $workload.volumes) "port of leaderService" $values.leaderService.ports }}
{{- $taken := get (dict "container" (list "electd" "electd-install") "volume" (list "electd-tls" "electd-data" "electd-token" "electd-binary")) $kind | default list }}
{{- range $things }}
{{- if or (has .name $taken) (and (not .name) (gt (len $things) 1)) }}
{{- fail (printf "each %s needs a name of its own, and %q is not one" $kind (default "" .name)) }}
{{- end }}
{{- $taken = append $taken .name }}
{{- end }}
{{- end }}
{{- range $containers }}{{ range .ports }}
{{- if and (has (int .containerPort) (list 3888 4040 4041 4042)) (eq (default "TCP" .protocol) "TCP") }}{{ fail (printf "port %v is electd's" .containerPort) }}{{ end }}
{{- end }}{{ end }}

{{- /* A container may also bring its own `electd run`. */}}
{{- $words := concat (default list $container.command) (default list $container.args) | toStrings }}
{{- if and (eq $mode "sidecar") (regexMatch `^(\S*/)?electd run ` (join " " $words)) }}
{{- range compact (list $container.livenessProbe $container.readinessProbe $container.startupProbe) }}
{{- with coalesce .httpGet .tcpSocket .grpc }}
{{- if not (has (int .port) (list 4040 4042)) }}
{{- fail (printf "the probe of port %v would fail on the standbys, where `electd run` runs no program; set workload.mode=singleton, which moves it" .port) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- $labels := default dict .metadata.labels }}
{{- if and (eq (get $labels "electd/election") (include "electd.fullname" $)) (ne (get $labels "electd/guest-of") (include "electd.guestOf" $)) }}
{{- fail (printf "pod %s is in another election, or on other voters, and both could have a leader; uninstall the release, wait until its pods are gone, and install it again" .metadata.name) }}
{{- end }}
{{- end }}
