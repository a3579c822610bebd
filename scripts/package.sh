#!/usr/bin/env bash
# Builds one release archive in target/dist. For macOS, the second argument is the Linux guest to put in it.
set -euo pipefail
target=${1:?usage: scripts/package.sh RUST_TARGET [LINUX_GUEST]}
guest=${2:-target/$target/release/agentlab-guest}
programs=(--bin agentlab)
[ $# -gt 1 ] || programs+=(--bin agentlab-guest)

rustup target add "$target"
cargo build --release --locked --target "$target" "${programs[@]}"
folder=target/dist/$target
mkdir -p "$folder"
cp "target/$target/release/agentlab" "$guest" LICENSE-APACHE LICENSE-MIT "$folder"
tar -czf "target/dist/agentlab-$target.tar.gz" -C "$folder" .
