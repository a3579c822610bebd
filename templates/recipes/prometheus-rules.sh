#!/bin/sh
# Installs the rule files in prometheus-rules/ and has Prometheus load them.
# The image needs curl and promtool. Prometheus needs --web.enable-lifecycle, and must read
# the *.yml files of the folder that is mounted at /rules. Any other *.yml there is removed.
set -eu

source=prometheus-rules

get() { curl --fail --silent --show-error --max-time 10 "$PROMETHEUS_URL$1"; }

# Prints how the installed rules differ from those in a folder, and exits as diff does.
compare() {
  copies=$(mktemp -d)
  mkdir "$copies/installed" "$copies/repo"
  find /rules -maxdepth 1 -name '*.yml' -exec cp -t "$copies/installed" {} + || exit 2
  find "$1" -maxdepth 1 -name '*.yml' -exec cp -t "$copies/repo" {} + || exit 2
  (cd "$copies" && diff -ruN installed repo)
}

case $1 in
  deploy)
    rm -f /rules/*.yml
    if [ -d $source ]; then find $source -maxdepth 1 -name '*.yml' -exec cp -t /rules {} +; fi
    curl --fail-with-body --silent --show-error --max-time 60 -X POST "$PROMETHEUS_URL/-/reload"
    ;;
  verify)
    get /metrics | grep -x 'prometheus_config_last_reload_successful 1'
    # A rule's health is unknown until its first evaluation.
    rules=$(get /api/v1/rules)
    if printf '%s\n' "$rules" | grep -Eo '"health":"(err|unknown)"(,"lastError":"[^"]*")?'; then exit 1; fi
    ;;
  preview)
    compare "$AGENTLAB_CANDIDATE/$source" || [ $? = 1 ]
    find "$AGENTLAB_CANDIDATE/$source" -maxdepth 1 -name '*.yml' -exec promtool check rules {} +
    ;;
  drift) compare $source ;;
  *) exit 2 ;;
esac
