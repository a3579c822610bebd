#!/bin/sh
# Starts the daemon in its image, with these arguments for `agentlab up`. The first start clones the
# control repo onto the volume.
set -eu
umask 077
mkdir -p "$HOME/.ssh" "$HOME/.docker"

# ssh refuses a key that others can read, and git writes beside its file.
copy_if_there() {
  [ ! -e "/etc/agentlab/$1" ] || install -m 600 "/etc/agentlab/$1" "$HOME/$2"
}
copy_if_there git/id .ssh/id_ed25519
copy_if_there git/known_hosts .ssh/known_hosts
copy_if_there git/git-credentials .git-credentials
# A registry's login may last only hours, and the cluster renews the mounted file.
[ ! -e /etc/agentlab/registry/config.json ] || ln -sf /etc/agentlab/registry/config.json "$HOME/.docker/"
git config --global credential.helper store
git config --global user.name >/dev/null || git config --global user.name agentlab
git config --global user.email >/dev/null || git config --global user.email operator@container.invalid

# The state folder goes with the clone's place, so the clone is trusted there. One that a start left
# untrusted is made again.
untrusted=.git/agentlab-untrusted
[ ! -e "/data/control/$untrusted" ] || { rm -rf /data/cloning; mv /data/control /data/cloning; }
if [ ! -e /data/control ]; then
  : "${CONTROL_REPO_URL:?set it to the control repo}"
  : "${CONTROL_REPO_ROOT:?set it to the root that agentlab verify shows on a machine that you trust}"
  rm -rf /data/cloning
  git clone --quiet -- "$CONTROL_REPO_URL" /data/cloning
  touch "/data/cloning/$untrusted"
  mv /data/cloning /data/control
  if ! agentlab -C /data/control trust --yes --remote origin "$CONTROL_REPO_ROOT"; then
    echo "CONTROL_REPO_ROOT must be the root that agentlab verify shows for the repo at CONTROL_REPO_URL" >&2
    exit 1
  fi
  rm "/data/control/$untrusted"
fi
cd /data/control
exec agentlab up --listen 0.0.0.0:7411 "$@"
