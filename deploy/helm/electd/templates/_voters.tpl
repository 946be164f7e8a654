{{/*
Who votes. A list is {pods, witnesses}: so many of the first pods of the two StatefulSets.

An upgrade keeps the installed list unless `voters` asks for another number, so changing `replicas`
never changes the voters. After a change, the old list stays until an upgrade finds it finished.
*/}}

{{/* As JSON: {current, previous}. It is worked out once, so that every object agrees. */}}
{{- define "electd.lists" -}}
{{- if not (hasKey . "ElectdLists") }}{{ $_ := set . "ElectdLists" (include "electd.findLists" .) }}{{ end -}}
{{ .ElectdLists }}
{{- end }}

{{- define "electd.findLists" -}}
{{- $lists := dict "current" (dict "pods" 0 "witnesses" 0) "previous" dict -}}
{{- if not (include "electd.isGuest" .) -}}
  {{- $lists = include "electd.askedLists" . | fromJson -}}
  {{- $installed := include "electd.installed" . | fromJson -}}
  {{- if and .Release.IsInstall (not (include "electd.reusesClaims" (list . $lists.current $installed))) -}}
    {{- $installed = dict -}}
    {{- /* With neither volumes nor a running release, there are no voters to change from. */ -}}
    {{- $hasPast := or (include "electd.claims" . | fromJsonArray) (lookup "v1" "Service" .Release.Namespace (include "electd.peerService" .)) -}}
    {{- if and (not $hasPast) (include "electd.seesCluster" .) }}{{ $_ := set $lists "previous" dict }}{{ end -}}
  {{- end -}}
  {{- $isStatefulSet := eq .Values.layout "statefulset" -}}
  {{- if $installed -}}
    {{- $lists = include "electd.listsAfter" (list . $installed $lists.current) | fromJson -}}
  {{- else if and $isStatefulSet $lists.previous.witnesses -}}
    {{- fail "previousVoters cannot tell which pods voted if `replicas` is below it; lower `replicas` only after the change" -}}
  {{- end -}}
  {{- $voting := max $lists.current.pods $lists.previous.pods -}}
  {{- if and (ne .Values.layout "voters") (gt $voting ($isStatefulSet | ternary (int .Values.replicas) 0)) -}}
    {{- fail (printf "%d of the application's pods vote, so it must stay a StatefulSet of that many or more; lower `voters` first, as \"Changing the voters\" in docs/chart.md says%s" $voting (include "electd.claimsHint" .)) -}}
  {{- end -}}
{{- end -}}
{{ toJson $lists }}
{{- end }}

{{/* The lists by the values alone. */}}
{{- define "electd.askedLists" -}}
{{- $usual := and (eq .Values.layout "statefulset") (eq (int .Values.replicas) 1) | ternary 1 3 -}}
{{- $lists := dict "current" (include "electd.listOf" (list . (int (default $usual .Values.voters))) | fromJson) "previous" dict -}}
{{- with int .Values.previousVoters }}{{ $_ := set $lists "previous" (include "electd.listOf" (list $ .) | fromJson) }}{{ end -}}
{{ toJson $lists }}
{{- end }}

{{/* Takes (list CONTEXT INSTALLED LIST), and gives the lists that lead from what is installed to that one. */}}
{{- define "electd.listsAfter" -}}
{{- $ := first . -}}
{{- $asked := last . -}}
{{- $wanted := add $asked.pods $asked.witnesses -}}
{{- $hint := include "electd.claimsHint" $ -}}
{{- with index . 1 -}}
  {{- if and .ensemble (ne .ensemble (include "electd.ensemble" $)) -}}
    {{- fail (printf "these voters are named %s, and cannot be renamed; set `election` to that%s" .ensemble $hint) -}}
  {{- end -}}
  {{- $size := add .current.pods .current.witnesses -}}
  {{- $before := add (.previous).pods (.previous).witnesses -}}
  {{- $isChanging := and .previous (not (include "electd.hasFinished" (list $ .))) -}}
  {{- if or (not $.Values.voters) (eq $wanted $size) -}}
    {{- dict "current" .current "previous" (or $isChanging (eq (int $.Values.previousVoters) $before) | ternary .previous dict) | toJson -}}
  {{- else if not .ensemble -}}
    {{- fail (printf "voters of 0.1.0 cannot change their list; upgrade with voters=%d first" $size) -}}
  {{- else if not $isChanging -}}
    {{- dict "current" $asked "previous" .current | toJson -}}
  {{- else if and (eq $wanted $before) $.Values.persistence.enabled -}}
    {{- /* Only a state file knows whether it is too late to go back. */ -}}
    {{- dict "current" .previous "previous" .current | toJson -}}
  {{- else -}}
    {{- fail (printf "the change from %d to %d voters has not finished; wait until every voter is rolled out and ready, with voters=%d%s" $before $size $size $hint) -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Takes (list CONTEXT LIST INSTALLED). Not empty if one of those voters would get an earlier install's volume. */}}
{{- define "electd.reusesClaims" -}}
{{- $ := first . -}}
{{- $claims := include "electd.claims" $ | fromJsonArray -}}
{{- $needed := include "electd.podNames" (initial .) | fromJsonArray -}}
{{- $reused := list -}}
{{- range $needed }}{{ if has (print "electd-data-" .) $claims }}{{ $reused = append $reused . }}{{ end }}{{ end -}}
{{- if and $reused (not (or (last .) (int $.Values.previousVoters))) -}}
  {{- /* Guests of a StatefulSet have claims too, so theirs do not show who voted. */ -}}
  {{- $isUnclear := gt (len $claims) (ne $.Values.layout "statefulset" | ternary (len $needed) 1) -}}
  {{- if or (lt (len $reused) (len $needed)) (and $isUnclear (not $.Values.voters)) -}}
    {{- fail (print "the volumes may be those of other voters; set `voters` and `replicas` as they were" (include "electd.claimsHint" $)) -}}
  {{- end -}}
{{- end -}}
{{ if $reused }}yes{{ end }}
{{- end }}

{{/* Ends a refusal, if claims are the cause. */}}
{{- define "electd.claimsHint" -}}
{{- with include "electd.claims" . | fromJsonArray -}}
. An earlier install has left these claims: {{ join ", " . }}. To start afresh, delete them, and see "Epochs and lost state files" in docs/troubleshooting.md
{{- end -}}
{{- end }}

{{/* Takes (list CONTEXT COUNT). */}}
{{- define "electd.listOf" -}}
{{- $values := (first .).Values -}}
{{- $pods := get (dict "statefulset" (min $values.replicas (last .)) "deployment" 0 "voters" (last .)) $values.layout -}}
{{ dict "pods" $pods "witnesses" (sub (last .) $pods) | toJson }}
{{- end }}

{{/* Not empty if `lookup` works, and the namespace is there. */}}
{{- define "electd.seesCluster" -}}
{{ if lookup "v1" "ConfigMap" .Release.Namespace "kube-root-ca.crt" }}yes{{ end }}
{{- end }}

{{/* What the cluster says of the last install or upgrade, as JSON. Empty under `helm template`. */}}
{{- define "electd.installed" -}}
{{- $record := lookup "v1" "ConfigMap" .Release.Namespace (print (include "electd.fullname" .) "-voters") -}}
{{- $service := lookup "v1" "Service" .Release.Namespace (include "electd.peerService" .) -}}
{{- /* That is where 0.1.0 keeps it. */ -}}
{{- with dig "metadata" "annotations" "electd/ensemble" "" $service | fromYaml -}}
{{ dict "current" (pick . "pods" "witnesses") "previous" dict | toJson }}
{{- else -}}
{{ dig "data" "voters.json" "{}" $record }}
{{- end -}}
{{- end }}

{{/* The names of this release's own claims that exist, as JSON. They are looked up once. */}}
{{- define "electd.claims" -}}
{{- if not (hasKey . "ElectdClaims") }}{{ $_ := set . "ElectdClaims" (include "electd.findClaims" .) }}{{ end -}}
{{ .ElectdClaims }}
{{- end }}

{{- define "electd.findClaims" -}}
{{- $names := list -}}
{{- if and .Release.IsInstall .Values.persistence.enabled -}}
{{- range (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "").items -}}
  {{- if and (regexMatch (printf "^electd-data-%s(-witness)?-[0-9]+$" (include "electd.fullname" $)) .metadata.name) (not .metadata.deletionTimestamp) -}}
    {{- $names = append $names .metadata.name -}}
  {{- end -}}
{{- end -}}
{{- end -}}
{{ toJson $names }}
{{- end }}

{{/*
Takes (list CONTEXT LISTS). Not empty if all of the new list, and a majority of the old, are ready with the new one.
A voter that has not finished after all refuses to go without the old list, and so stops the rollout.
*/}}
{{- define "electd.hasFinished" -}}
{{- $ := first . -}}
{{- $lists := last . -}}
{{- $variable := dict "name" "ELECTD_VOTERS" "value" (include "electd.addresses" (list $ $lists.current)) | toJson -}}
{{- $awaited := list -}}
{{- range include "electd.podNames" (list $ $lists.current $lists.previous) | fromJsonArray -}}
  {{- $pod := lookup "v1" "Pod" $.Release.Namespace . -}}
  {{- $isReady := false -}}
  {{- range concat (dig "status" "containerStatuses" list $pod) (dig "status" "initContainerStatuses" list $pod) -}}
    {{- if and (eq .name "electd") .ready }}{{ $isReady = true }}{{ end -}}
  {{- end -}}
  {{- if not (and $isReady (toJson $pod.spec | contains $variable)) }}{{ $awaited = append $awaited . }}{{ end -}}
{{- end -}}
{{- $old := include "electd.podNames" (list $ $lists.previous) | fromJsonArray -}}
{{- $new := include "electd.podNames" (list $ $lists.current) | fromJsonArray -}}
{{- $spare := div (sub (len $old) 1) 2 -}}
{{- range $awaited }}{{ $spare = has . $new | ternary -1 (sub $spare 1) }}{{ end -}}
{{ if ge $spare 0 }}yes{{ end }}
{{- end }}

{{/* Takes (list CONTEXT LIST...), and gives the pods of them all as JSON. */}}
{{- define "electd.podNames" -}}
{{- $name := include "electd.fullname" (first .) -}}
{{- $names := list -}}
{{- range rest . -}}
  {{- range until (int .pods) }}{{ $names = append $names (printf "%s-%d" $name .) }}{{ end -}}
  {{- range until (int .witnesses) }}{{ $names = append $names (printf "%s-witness-%d" $name .) }}{{ end -}}
{{- end -}}
{{ uniq $names | toJson }}
{{- end }}

{{/*
Takes (list CONTEXT LIST), and gives it as the setting `voters`. Witnesses have ids of their own, so
that no id ever passes from one pod to another.
*/}}
{{- define "electd.addresses" -}}
{{- $ := first . -}}
{{- $pods := int (last .).pods -}}
{{- $domain := printf "%s.%s.svc.%s." (include "electd.peerService" $) $.Release.Namespace $.Values.clusterDomain -}}
{{- $entries := list -}}
{{- range $place, $pod := include "electd.podNames" . | fromJsonArray -}}
  {{- $id := lt $place $pods | ternary (add $place 1) (sub $place $pods | add 101) -}}
  {{- $entries = append $entries (printf "%d=%s.%s:3888" $id $pod $domain) -}}
{{- end -}}
{{ join "," $entries }}
{{- end }}

{{/* Where a guest asks who the voters are. It never changes, so neither do the guests' pods. */}}
{{- define "electd.entrance" -}}
{{- $name := include "electd.isGuest" . | empty | ternary (include "electd.fullname" .) (default "electd" (.Values.sharedVoters).name) -}}
{{ $name }}-voters.{{ default .Release.Namespace (.Values.sharedVoters).namespace }}.svc.{{ .Values.clusterDomain }}.:3888
{{- end }}

{{/* Selects the voters of both lists, and no guest. */}}
{{- define "electd.voterSelector" -}}
{{- $lists := include "electd.lists" . | fromJson -}}
matchLabels:
  {{- include "electd.podLabels" . | nindent 2 }}
matchExpressions:
  - key: statefulset.kubernetes.io/pod-name
    operator: In
    values: {{ include "electd.podNames" (list . $lists.current $lists.previous) }}
{{- end }}

{{/* Takes (dict "root" CONTEXT "witness" BOOLEAN). Not empty if some of those pods may vote. */}}
{{- define "electd.mayVote" -}}
{{ if or .witness (not (or (include "electd.isGuest" .root) (eq .root.Values.layout "deployment"))) }}yes{{ end }}
{{- end }}
