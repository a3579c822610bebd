#!/usr/bin/env bash
# Gives the test cluster volumes in a storage class, since it has no provisioner.
set -euo pipefail
class=${1:?usage: cluster-volumes.sh CLASS FIRST LAST}
data=${AGENTLAB_TEST_CLUSTER:?./bootstrap.sh test starts the cluster}

for number in $(seq "$2" "$3"); do
  path=$data/volumes/$class-$number
  # A provisioner gives a pod's `fsGroup` its volume, and nothing does for a host's path.
  install -d -m 777 "$path"
  cat <<END
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $class-$number}
spec:
  storageClassName: $class
  accessModes: [ReadWriteOnce]
  capacity: {storage: 20Gi}
  hostPath: {path: $path}
END
done | kubectl --kubeconfig "$data/kubeconfig" create --filename=-
