#!/bin/sh
# Runs ansible/site.yml on the hosts of ansible/$INVENTORY. ansible/verify.yml checks their health.
# The image needs ansible-core and ssh.
set -eu

# The host's key must be in deploy/known_hosts: `ssh-keyscan HOST` prints its line.
known_hosts=$PWD/deploy/known_hosts
key=$(mktemp)
printenv "$KEY_SECRET" >"$key" || exit 2

ANSIBLE_HOME=$(mktemp -d)
export ANSIBLE_HOME LC_ALL=C.UTF-8 ANSIBLE_NOCOLOR=1 ANSIBLE_PRIVATE_KEY_FILE="$key"
export ANSIBLE_SSH_COMMON_ARGS="-o UserKnownHostsFile=$known_hosts"
export ANSIBLE_INVENTORY_UNPARSED_FAILED=true ANSIBLE_HOST_PATTERN_MISMATCH=error

play() { ansible-playbook --inventory "$INVENTORY" "$@" </dev/null; }

case $1 in
  deploy) cd ansible && play --diff site.yml ;;
  verify) cd ansible && play verify.yml ;;
  preview) cd "$AGENTLAB_CANDIDATE/ansible" && play --check --diff site.yml ;;
  drift)
    cd ansible || exit 2
    report=$(play --check --diff site.yml 2>&1) || { echo "$report" && exit 2; }
    echo "$report"
    if printf '%s\n' "$report" | grep -Eq ' ok=[0-9]+ +changed=[1-9]'; then exit 1; fi
    ;;
  *) exit 2 ;;
esac
