#!/usr/bin/env bash
# Builds and pushes the daemon's image from the Linux archives in target/dist. Then it writes a chart
# and a Compose file that name that image, in target/service.
set -euo pipefail
repository=${1:?usage: scripts/package-service.sh IMAGE_REPOSITORY VERSION}
version=${2:?usage: scripts/package-service.sh IMAGE_REPOSITORY VERSION}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

declare -A architectures=([x86_64]=amd64 [aarch64]=arm64)
images=()
for archive in target/dist/agentlab-*-linux-*.tar.gz; do
  cpu=$(basename "$archive" | cut -d- -f2)
  image=$repository:$version-${architectures[$cpu]}
  mkdir "$work/$cpu"
  tar -xzf "$archive" -C "$work/$cpu"
  cp deploy/Dockerfile deploy/start.sh "$work/$cpu"
  docker buildx build --platform "linux/${architectures[$cpu]}" --tag "$image" --push "$work/$cpu"
  images+=("$image")
done
docker buildx imagetools create --tag "$repository:$version" "${images[@]}"

mkdir -p target/service
cp -r deploy/helm/agentlab "$work/chart"
sed -i "s|^  repository: .*|  repository: $repository|" "$work/chart/values.yaml"
helm package "$work/chart" --version "$version" --app-version "$version" --destination target/service
sed "s|AGENTLAB_IMAGE:?[^}]*|AGENTLAB_IMAGE:-$repository:$version|" deploy/compose.yaml >target/service/compose.yaml
