#!/usr/bin/env bash
# The first process of the test cluster's namespaces. cluster.sh starts it.
set -euo pipefail
[ $$ = 1 ] || { echo "this changes the network and the mounts, so only cluster.sh may start it" >&2; exit 1; }
data=$1
api_port=$2
registry=$3
node=10.244.0.1
# The address that pods are given for the API server. With no kube-proxy, the node itself has it.
api_service=10.96.0.1
cgroup=${data##*/}
cd "$data"

mount --make-rprivate /
mount --make-rshared /
for folder in /var/lib/kubelet /var/log/pods /var/log/containers /run/containerd /var/lib/cni /run/netns; do
  mkdir -p "$folder" "mounts$folder"
  mount --bind "mounts$folder" "$folder"
done
# The kubelet would set these for the whole machine.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p mounts)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mkdir -p "/sys/fs/cgroup/$cgroup"
else
  for controller in /sys/fs/cgroup/*/; do mkdir -p "$controller$cgroup"; done
fi

ip link set lo up
ip link add cni0 type bridge
ip address add "$node/16" dev cni0
ip address add "$api_service/32" dev lo
ip link set cni0 up

token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048

# write_kubeconfig FILE PORT
write_kubeconfig() {
  cat >"$1" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
users: [{name: admin, user: {token: "$token"}}]
clusters:
  - name: test
    cluster: {server: "https://127.0.0.1:$2", tls-server-name: kubernetes, certificate-authority: $data/certs/apiserver.crt}
END
}
write_kubeconfig kubeconfig "$api_port"
write_kubeconfig inner-kubeconfig 443

mkdir -p cni
# This plugin takes a NetworkPolicy and enforces nothing.
cat >cni/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "test", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "${node%.*}.0/16", "routes": [{"dst": "0.0.0.0/0"}]}
}]}
END
cat >containerd.toml <<END
version = 2
root = "$data/containerd"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$registry/pause:latest"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {bin_dir = "/usr/lib/cni", conf_dir = "$data/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$cgroup
evictionHard: {memory.available: 10Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
maxPods: 250
podPidsLimit: 1024
registryPullQPS: 0
serializeImagePulls: false
END
cat >registry.yaml <<END
version: 0.1
log: {level: error, accesslog: {disabled: true}}
storage: {filesystem: {rootdirectory: $data/registry}}
http: {addr: "127.0.0.1:${registry#*:}"}
END

# keep_running NAME COMMAND... starts it again whenever it ends, so a test can restart it with a signal.
keep_running() {
  (
    while :; do
      "${@:2}" >>"$1.log" 2>&1 &
      echo $! >"$1.pid"
      wait $! || sleep 0.5
    done
  ) &
}
keep_running registry docker-registry serve registry.yaml
keep_running registry-socket socat UNIX-LISTEN:registry.socket,fork,unlink-early "TCP:127.0.0.1:${registry#*:}"
keep_running api-socket socat UNIX-LISTEN:api.socket,fork,unlink-early,backlog=512 TCP:127.0.0.1:443,nodelay
keep_running containerd containerd --config containerd.toml
keep_running etcd etcd --data-dir etcd --unsafe-no-fsync --log-level error
keep_running apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs --secure-port 443 \
  --token-auth-file tokens.csv --authorization-mode RBAC --advertise-address "$node" \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
  --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range "${api_service%.*}.0/24" \
  --kubelet-preferred-address-types InternalIP
until kubectl --kubeconfig inner-kubeconfig get --raw /readyz >/dev/null 2>&1; do sleep 0.5; done
keep_running controllers kube-controller-manager --kubeconfig inner-kubeconfig --leader-elect=false \
  --root-ca-file certs/apiserver.crt --service-account-private-key-file accounts.key \
  --kube-api-qps 200 --kube-api-burst 400
keep_running scheduler kube-scheduler --kubeconfig inner-kubeconfig --leader-elect=false
keep_running kubelet kubelet --config kubelet.yaml --kubeconfig inner-kubeconfig --node-ip "$node" \
  --hostname-override node
# A test writes a program's name to this pipe to have it killed.
mkfifo restart
while read -r name; do kill -KILL "$(cat "$name.pid")" || true; done <>restart
