#!/bin/sh
# Applies the configuration in opentofu/. Its state is in the folder that is mounted at /state.
# The image needs tofu, and the configuration needs `terraform { backend "local" {} }`.
set -eu

export TF_IN_AUTOMATION=1 TF_INPUT=0 TF_CLI_ARGS=-no-color

prepare() {
  cd "$1/opentofu" || exit 2
  tofu init -backend-config=path=/state/terraform.tfstate >/dev/null || exit 2
}

# Exits with 1 if applying would change anything. The state may be read-only, so it takes no lock.
compare() {
  code=0
  tofu plan -lock=false -detailed-exitcode || code=$?
  case $code in
    0) exit 0 ;;
    2) exit 1 ;;
    *) exit 2 ;;
  esac
}

case $1 in
  deploy) prepare . && tofu apply -auto-approve ;;
  verify | drift) prepare . && compare ;;
  preview) prepare "$AGENTLAB_CANDIDATE" && tofu plan -lock=false ;;
  *) exit 2 ;;
esac
