# shellcheck shell=bash
# Finds or starts a Docker engine, and gives it a base image.

# The FROM line of devcontainer/Dockerfile.
base_suite=trixie
base_image=debian:$base_suite-slim
engine_data=/var/lib/agentlab-engine
engine_run=/run/agentlab-engine
started_engine=

engine_answers() { have docker && docker version >/dev/null 2>&1; }

need_engine() {
  engine_answers && return
  [ -z "${DOCKER_HOST:-}" ] ||
    refuse "no Docker engine answers at DOCKER_HOST ($DOCKER_HOST)" "start that engine, or unset DOCKER_HOST"
  have apt-get || refuse "no Docker engine answers" "install and start Docker, then run this again"
  is_root || refuse "no Docker engine answers for $(id -un)" \
    "run: sudo apt-get install docker.io && sudo usermod -aG docker $(id -un), then log in again"

  say "no Docker engine answers: installing Debian's if it is missing, and starting it"
  PATH=$PATH:/usr/sbin
  need dockerd docker.io
  need docker docker-cli
  if [ -d /run/systemd/system ]; then
    started_engine=service
    systemctl start docker
  else
    started_engine=process
    start_engine_by_hand
  fi
  for _ in $(seq 120); do
    engine_answers && return
    sleep 0.5
  done
  refuse "the engine did not answer within a minute" "read $engine_run/log, or journalctl -u docker"
}

# With no service manager this is probably a container or a CI machine, so its
# bridges and firewall are left alone. Containers get `none` or `host` networks.
start_engine_by_hand() {
  mkdir -p "$engine_run"
  # With its usual setting, the engine spends a fifth of its time on collecting garbage.
  GOGC=400 setsid dockerd --data-root "$engine_data" --exec-root "$engine_run/exec" --pidfile "$engine_run/pid" \
    --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
    </dev/null >"$engine_run/log" 2>&1 &
  say "the engine has no bridge network; ./bootstrap.sh stop ends it"
}

stop_engine() {
  local pid
  pid=$(cat "$engine_run/pid" 2>/dev/null || true)
  if [ -z "$pid" ] || ! grep -qsF "$engine_data" "/proc/$pid/cmdline"; then
    say "no engine that this script started is running"
    return
  fi
  say "stopping the engine"
  kill "$pid"
  for _ in $(seq 120); do
    [ -e "$engine_run/pid" ] || return 0
    sleep 0.5
  done
  refuse "the engine (process $pid) did not stop within a minute" "read $engine_run/log"
}

stop_engine_if_ours() {
  case $started_engine in
    service) systemctl stop docker.socket docker ;;
    process) stop_engine ;;
  esac
}

need_base_image() {
  docker image inspect "$base_image" >/dev/null 2>&1 && return
  say "pulling $base_image"
  docker pull --quiet "$base_image" >/dev/null 2>&1 && return

  say "no image registry answers: making $base_image from this machine's Debian mirror"
  need mmdebstrap mmdebstrap debian-archive-keyring
  local mirror work hooks=()
  # Debian's own source only: the machine may list third-party ones too.
  # shellcheck disable=SC2016 # apt expands this, not the shell
  mirror=$(apt-get update -qq 2>/dev/null; apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || refuse "this machine has no Debian mirror to make $base_image from" \
    "on a machine that has the image, run docker save $base_image, and docker load it here"
  # A mirror that intercepts TLS is trusted through the machine's own authorities.
  if [ -d /usr/local/share/ca-certificates ]; then
    # shellcheck disable=SC2016 # mmdebstrap passes the image's folder as $1
    hooks=(--customize-hook='copy-in /usr/local/share/ca-certificates /usr/local/share'
      --customize-hook='chroot "$1" update-ca-certificates')
  fi
  work=$(mktemp -d)
  mmdebstrap --quiet --variant=minbase --include=ca-certificates "${hooks[@]}" \
    "$base_suite" "$work/base.tar" "deb $mirror $base_suite main"
  docker import --change 'LABEL agentlab.bootstrapped=true' --change 'CMD ["bash"]' \
    --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    "$work/base.tar" "$base_image" >/dev/null
  rm -r "$work"
}
