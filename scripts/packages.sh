# shellcheck shell=bash
# Installs missing programs from Debian's packages, or says how to.

say() { printf 'bootstrap: %s\n' "$*" >&2; }

refuse() {
  printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

is_root() { [ "$(id -u)" = 0 ]; }

# need PROGRAM PACKAGE...
need() {
  local program=$1 log
  shift
  have "$program" && return
  have apt-get || refuse "$program is not installed" "install it (Debian calls it $*), then run this again"
  is_root || refuse "$program is not installed" "run: sudo apt-get install $*"
  say "$program is missing: installing $*"
  log=$({
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  } 2>&1) || refuse "apt-get could not install $*: $log" "mend what apt reports, then run this again"
}

need_build_tools() {
  PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin have cargo ||
    refuse "cargo is not installed" "install Rust 1.95 or later with rustup, then run this again"
  have cargo || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
  need cc gcc libc6-dev
  need git git
  need ssh-keygen openssh-client
  need curl curl
}

# need_from_conda PROGRAM [PACKAGE...], for one that Debian does not package.
need_from_conda() {
  local prefix=$PWD/target/$1
  PATH=$PATH:$prefix/bin
  have "$1" && return
  have micromamba || refuse "$1 is not installed" "install it, or install micromamba and run this again"
  say "$1 is missing: installing it from conda-forge"
  [ $# = 1 ] || shift
  micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@" >/dev/null
}
