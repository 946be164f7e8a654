#!/usr/bin/env bash
# Works on one shard, and writes to a store that is fenced by the shard's epoch.
#
# Usage: electd run --shards 64 -- examples/shard-worker.sh STORE_DIRECTORY NAME
set -euo pipefail
shard=$1/$ELECTD_SHARD
exec 3>>"$shard.log" 4<> <(:)

# The check and the write are one step, as they would be in a database's transaction.
write() {
  flock 3
  highest=0
  [[ ! -s $shard.fence ]] || read -r highest <"$shard.fence"
  if ((ELECTD_EPOCH < highest)); then
    echo "$ELECTD_EPOCH $2 rejected" >&3
    exit 1
  fi
  ((ELECTD_EPOCH == highest)) || echo "$ELECTD_EPOCH" >"$shard.fence"
  echo "$ELECTD_EPOCH $2 $1 $EPOCHREALTIME" >&3
  flock --unlock 3
}

# A shard can be asked back at once. That waits until the start is written.
is_asked=false
trap 'is_asked=true' TERM
write starts "$2"
trap 'write stops "$2"; exit' TERM
if $is_asked; then kill -TERM $$; fi
while true; do
  # A pause that SIGTERM ends at once.
  read -rt 1 -u 4 || true
  write works "$2"
done
