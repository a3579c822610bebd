#!/usr/bin/env bash
# Takes a machine from a fresh clone to a working agentlab. Safe to run again.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

# shellcheck source=scripts/packages.sh
. scripts/packages.sh
# shellcheck source=scripts/engine.sh
. scripts/engine.sh
# shellcheck source=scripts/cluster.sh
. scripts/cluster.sh

usage() {
  cat <<'TEXT'
usage: ./bootstrap.sh COMMAND

  demo          make a quick build, and run the main job with it on a scratch repo, with no API key
  install       build and install agentlab, and make sure that an engine answers
  test          run every test but the shapes, with an engine and, as root, a cluster
  shapes        run the slow tests, of common kinds of project and of other agents and engines
  bench         run the benchmarks, or only those that are named; `bench cluster` needs root
  soak          kill the daemon at random, as root: soak [KILLS [SEED]], by default 200 times
  cluster-soak  do that to two daemons on a cluster: cluster-soak [KILLS [SEED]], by default 50 times
  kills         kill daemons on the fake runtime: kills [KILLS [SEED]], by default 100,000 times
  scale         drive many runs at once on the fake runtime: scale [RUNS], by default 1,000
  fuzz          fuzz the parsers: fuzz [SECONDS [TARGET...]], by default each for 600 seconds
  habits        play random habits of operators and agents: habits [STEPS [SEED]], by default 100 steps
  stop          stop the engine that `demo` or `install` started, and a cluster that was left
TEXT
}

prepare() {
  need_build_tools
  need_engine
  need_base_image
}

stop_what_was_started() {
  stop_cluster_if_ours
  stop_engine_if_ours
}

install_programs() {
  programs=${CARGO_INSTALL_ROOT:-${CARGO_HOME:-$HOME/.cargo}}/bin
  say "building agentlab and installing it in $programs (the first build takes some minutes)"
  cargo install --locked --force --path . --target-dir "${CARGO_TARGET_DIR:-target}" --root "${programs%/bin}"
  case ":$PATH:" in
    *":$programs:"*) ;;
    *) say "add $programs to your PATH" ;;
  esac
}

# fuzz SECONDS [TARGET...]
fuzz() {
  local built=${CARGO_TARGET_DIR:-target} targets=("${@:2}") target
  [ $# -gt 1 ] || targets=(fuzz/inputs/*)
  RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/rustc.sh cargo build --locked --features fuzz --example fuzz
  for target in "${targets[@]##*/}"; do
    mkdir -p "$built/fuzz/$target"
    FUZZ_TARGET=$target "$built/debug/examples/fuzz" -max_total_time="$1" -timeout=10 \
      -artifact_prefix="fuzz/inputs/$target/" "$built/fuzz/$target" "fuzz/inputs/$target"
  done
}

case ${1:-} in
  install)
    prepare
    install_programs
    say "done. Next, in your repo: agentlab init"
    ;;
  demo)
    prepare
    say "building agentlab without optimisation, for the demo (the first build takes a few minutes)"
    cargo build --locked --profile quick --bins --target-dir "${CARGO_TARGET_DIR:-target}"
    "${CARGO_TARGET_DIR:-target}/quick/agentlab" demo "${@:2}"
    say "nothing was installed. To install the optimised build: ./bootstrap.sh install"
    ;;
  test)
    trap stop_what_was_started EXIT
    prepare
    need_from_conda gitea
    need_from_conda geckodriver
    need git-lfs git-lfs
    need_from_conda docker-buildx
    need_from_conda docker-compose
    need_from_conda tofu opentofu
    skipped=(--skip shapes:: --skip cluster::soak::)
    if is_root; then
      PATH=$PATH:/usr/sbin need mkfs.ext4 e2fsprogs
      PATH=$PATH:/usr/sbin need xfs_io xfsprogs
      need_cluster
    else
      say "leaving out the tests in cluster::, machines::, power:: and soak::, which need root for a cluster, an engine or a disk"
      skipped+=(--skip cluster:: --skip machines:: --skip power:: --skip soak::)
    fi
    # A unit test's program does not have the guest beside it.
    AGENTLAB_GUEST=$(realpath -m "${CARGO_TARGET_DIR:-target}/debug/agentlab-guest")
    export AGENTLAB_GUEST
    # Much of a test is waiting.
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))}
    PATH=$PATH:/usr/sbin cargo test --locked -- --include-ignored "${skipped[@]}" "${@:2}"
    ;;
  shapes)
    trap stop_engine_if_ours EXIT
    prepare
    need git-lfs git-lfs
    flags=(--include-ignored)
    if is_root; then
      need pgrep procps
    else
      say "leaving out the tests in shapes::engines::, which need root to start other engines"
      flags+=(--skip shapes::engines::)
    fi
    PATH=$PATH:/usr/sbin cargo test --locked --test suite -- "${flags[@]}" "shapes::${2:-}"
    ;;
  bench)
    trap stop_what_was_started EXIT
    prepare
    # Its programs would take CPU from the other benchmarks.
    [ "${2:-}" != cluster ] || need_cluster
    need_from_conda docker-compose
    cargo bench --locked --features bench --bench speed -- "${@:2}"
    ;;
  soak)
    trap stop_engine_if_ours EXIT
    prepare
    SOAK_KILLS=${2:-200} SOAK_SEED=${3:-$RANDOM} PATH=$PATH:/usr/sbin \
      cargo test --locked --test suite -- --include-ignored --nocapture soak:: --skip cluster::
    ;;
  cluster-soak)
    trap stop_what_was_started EXIT
    prepare
    need_cluster
    SOAK_KILLS=${2:-50} SOAK_SEED=${3:-$RANDOM} \
      cargo test --locked --test suite -- --include-ignored --nocapture cluster::soak::
    ;;
  kills)
    need_build_tools
    FAKE_KILLS=${2:-100000} FAKE_SEED=${3:-$RANDOM} cargo test --locked --lib -- --nocapture daemon::tests::kills::
    ;;
  scale)
    need_build_tools
    ulimit -n "$(ulimit -Hn)"
    FAKE_RUNS=${2:-1000} cargo test --locked --lib -- --nocapture daemon::tests::scale::
    ;;
  fuzz)
    need_build_tools
    need c++ g++
    fuzz "${2:-600}" "${@:3}"
    ;;
  habits)
    trap stop_engine_if_ours EXIT
    prepare
    HABIT_STEPS=${2:-100} HABIT_SEED=${3:-$RANDOM} \
      cargo test --locked --test suite -- --include-ignored --nocapture habits::
    ;;
  stop)
    stop_cluster
    stop_engine
    ;;
  -h | --help | help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
