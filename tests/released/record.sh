#!/usr/bin/env bash
# Records what this version stores and prints, in a new folder beside this script. No recorded folder is ever changed.
#
# usage: tests/released/record.sh NAME, with agentlab on the PATH, an engine, and the tests' image agentlab-test-tools
set -euo pipefail
out=$(cd "$(dirname "$0")" && pwd)/${1:?name the version}
mkdir "$out"
work=$(mktemp -d)
export AGENTLAB_HOME=$work/state GIT_CONFIG_GLOBAL=/dev/null USER=operator TZ=UTC
mkdir -p "$work/lab/.agentlab"
cd "$work/lab"
git init --quiet --initial-branch=main
git config user.name operator
git config user.email operator@localhost
ssh-keygen -q -t ed25519 -N '' -C '' -f ../key

cat >../model.py <<'END'
import http.server, json
class Model(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()
        reply = {"content": [{"text": "Look.\n```sh\necho hello\n```"}], "usage": {"input_tokens": 1000, "output_tokens": 100}}
        self.wfile.write(json.dumps(reply).encode())
http.server.HTTPServer(("127.0.0.1", 17412), Model).serve_forever()
END
python3 ../model.py 2>/dev/null &
model=$!
trap 'kill "$model" "${daemon:-}" 2>/dev/null; wait; agentlab down --volumes >/dev/null; rm -rf "$work"' EXIT

cat >.agentlab/config.yaml <<'END'
version: 1
workspace: {image: agentlab-test-tools}
providers: {anthropic: {base_url: "http://127.0.0.1:17412"}}
agents:
  script: {kind: command, command: [sh, agent.sh], provider: anthropic, lane: [src], budget: {day: 5}}
checks: {some: "true"}
review: {rounds: 0}
retry: {times: 0}
channels: {hook: {kind: webhook, url: "http://127.0.0.1:1", secret: ANTHROPIC_API_KEY}}
targets: {production: {secrets: [DEPLOY_KEY]}}
END
cat >agent.sh <<'END'
curl -s -o /dev/null -H "x-api-key: $AGENTLAB_TOKEN" -d '{"model": "claude-sonnet-4-5"}' "$ANTHROPIC_BASE_URL/v1/messages"
mkdir -p src plans
case $AGENTLAB_TASK in
  landed | broke) printf -- '---\ntarget: production\n---\n```sh\ntest %s = landed\n```\n' "$AGENTLAB_TASK" >"plans/$AGENTLAB_TASK.md" ;;
  strays) echo one | tee outside "$AGENTLAB_OUTPUT/file"; agentlab propose "Follow up" "Do more." ;;
  asks) agentlab ask "Which one?" ;;
  fails) exit 3 ;;
esac
echo "That is all."
END
git add .
git commit --quiet --message "Add an agent"
agentlab init --yes --key ../key
echo made-up-model-key | agentlab secret set ANTHROPIC_API_KEY
echo made-up-deploy-key | agentlab secret set DEPLOY_KEY
for task in landed broke strays asks fails; do agentlab task "$task"; done
agentlab task answered --question
agentlab up --once
for task in landed broke; do echo y | agentlab approve "$task"; done
agentlab up --once
printf 'Hello.\ny\nNo, thanks.\n' | agentlab chat --provider anthropic
agentlab pause
agentlab task waits
agentlab access token reader >"$out/token"
agentlab up --listen 127.0.0.1:17413 &
daemon=$!
curl -sf --retry 20 --retry-all-errors --retry-delay 1 -H "authorization: Bearer $(cat "$out/token")" \
  127.0.0.1:17413/api/v1/openapi.json >"$out/openapi.json"
curl -sf -H "authorization: Bearer $(cat "$out/token")" 127.0.0.1:17413/api/v1/chats/default >"$out/chat.json"
kill "$daemon"
wait "$daemon"

mkdir "$out/json"
for command in status verify audit "usage --days 36500" "secret list" "access list" check "show landed" "show broke" "show asks" \
  "show fails" "show answered" "review strays" "brief landed"; do
  # shellcheck disable=SC2086 # each is several words
  agentlab $command --json >"$out/json/${command// /_}.json" || true
done
agentlab completions bash | sed -n 's/^ *\(agentlab__.*\))$/\1/p; s/^ *opts="\(.*\)"$/  \1/p' >"$out/commands.txt"
git bundle create --quiet "$out/repo.bundle" --branches
tar -czf "$out/state.tar.gz" --owner=0 --group=0 -C "$AGENTLAB_HOME" host.key -C "$AGENTLAB_HOME"/lab-* .
