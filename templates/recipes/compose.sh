#!/bin/sh
# Copies compose/ to a host over SSH, and runs Docker Compose there.
# The image needs ssh. On the host, a file that the repo does not have is left alone.
set -eu

source=compose
# The host's key must be in deploy/known_hosts: `ssh-keyscan HOST` prints its line.
known_hosts=$PWD/deploy/known_hosts
key=$(mktemp)
printenv "$KEY_SECRET" >"$key" || exit 2

# Runs a shell line in the project's folder on the host.
remote() {
  ssh -i "$key" -o BatchMode=yes -o ConnectTimeout=10 -o UserKnownHostsFile="$known_hosts" \
    "$SSH_URL" "mkdir -p '$REMOTE_FOLDER' && cd '$REMOTE_FOLDER' && $1"
}

# Prints how the host's files differ from those in a folder, and exits as diff does.
compare() {
  copies=$(mktemp -d)
  mkdir "$copies/host"
  cp -R "$1" "$copies/repo" || exit 2
  (cd "$1" && find . -type f -print0) |
    remote 'tar -c --ignore-failed-read --null -T - 2>/dev/null' >"$copies/host.tar" || exit 2
  tar -x -C "$copies/host" -f "$copies/host.tar" || exit 2
  (cd "$copies" && diff -ruN host repo)
}

# Prints each service that has no container which runs, and is healthy if it has a check.
stopped_services() {
  wanted=$(remote 'docker compose config --services') || exit 2
  states=$(remote "docker compose ps --format '{{.Service}} {{.State}} {{.Health}}'") || exit 2
  for service in $wanted; do
    printf '%s\n' "$states" | grep -Eqx "$service running( |$| healthy)" || echo "$service is not up"
  done
}

case $1 in
  deploy)
    if [ ! -d $source ]; then echo "there is no $source/ to deploy" && exit 1; fi
    tar -c -C $source . | remote 'tar -x --no-same-owner --touch'
    # Compose would not notice a change to a file that a container mounts.
    remote 'docker compose up --detach --build --force-recreate --remove-orphans --wait'
    ;;
  verify)
    stopped=$(stopped_services)
    if [ -n "$stopped" ]; then echo "$stopped" && exit 1; fi
    ;;
  preview) compare "$AGENTLAB_CANDIDATE/$source" || [ $? = 1 ] ;;
  drift)
    compare $source
    stopped=$(stopped_services)
    if [ -n "$stopped" ]; then echo "$stopped" && exit 1; fi
    ;;
  *) exit 2 ;;
esac
