# shellcheck shell=bash
# Starts a Kubernetes cluster of one node for the tests, with a registry. It needs root and an engine.
#
# The cluster has its own network, mounts and processes, and ends with one process. Two relays on
# loopback lead to its API server and to its registry.

cluster_data=/var/lib/agentlab-cluster
cluster_api_port=16443
cluster_registry=localhost:15000
started_cluster=

cluster_answers() {
  kubectl --request-timeout=2s wait node --all \
    --for=condition=Ready --timeout=0 >/dev/null 2>&1
}

need_cluster_programs() {
  PATH=$PATH:/usr/sbin
  need_from_conda kubelet kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
  need_from_conda helm kubernetes-helm
  need containerd containerd
  need /usr/lib/cni/bridge containernetworking-plugins
  need docker-registry docker-registry
  need ip iproute2
  need socat socat
  need openssl openssl
}

need_cluster() {
  need_cluster_programs
  export AGENTLAB_TEST_CLUSTER=$cluster_data KUBECONFIG=$cluster_data/kubeconfig
  cluster_answers && return
  stop_cluster
  say "starting a cluster; ./bootstrap.sh stop ends it"
  started_cluster=yes
  mkdir -p "$cluster_data"
  run_for_cluster node unshare --net --mount --pid --fork --mount-proc --kill-child \
    scripts/cluster-node.sh "$cluster_data" "$cluster_api_port" "$cluster_registry"
  run_for_cluster api-relay socat "TCP-LISTEN:$cluster_api_port,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=512" \
    "UNIX-CONNECT:$cluster_data/api.socket"
  run_for_cluster registry-relay socat "TCP-LISTEN:${cluster_registry#*:},bind=127.0.0.1,fork,reuseaddr" \
    "UNIX-CONNECT:$cluster_data/registry.socket"

  # Each pod has a first process that only holds its namespaces.
  # shellcheck disable=SC2154 # engine.sh sets it
  printf 'FROM %s\nENTRYPOINT ["sleep", "infinity"]\n' "$base_image" |
    docker build --quiet --tag "$cluster_registry/pause" - >/dev/null 2>&1
  for _ in $(seq 240); do
    cluster_answers && docker push --quiet "$cluster_registry/pause" >/dev/null && return
    sleep 0.5
  done
  refuse "the cluster was not ready within two minutes" "read the logs in $cluster_data"
}

# run_for_cluster NAME COMMAND...
run_for_cluster() {
  setsid "${@:2}" </dev/null >"$cluster_data/$1.log" 2>&1 &
  echo $! >"$cluster_data/$1.host-pid"
  # The shell would report each one that `stop_cluster` kills.
  disown
}

stop_cluster() {
  [ -d "$cluster_data" ] || return 0
  local file pid
  for file in "$cluster_data"/*.host-pid; do
    pid=$(cat "$file" 2>/dev/null || true)
    if [ -n "$pid" ] && grep -qsF "$cluster_data" "/proc/$pid/cmdline"; then
      kill -KILL -- "-$pid"
    fi
  done
  # The kernel takes a moment to end the node's processes and to drop its mounts.
  for _ in $(seq 40); do
    find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -path "*/${cluster_data##*/}*" -delete 2>/dev/null || true
    rm -rf "$cluster_data" 2>/dev/null && return
    sleep 0.5
  done
  refuse "$cluster_data cannot be removed" "see what is still using it"
}

stop_cluster_if_ours() {
  [ -z "$started_cluster" ] || stop_cluster
}
