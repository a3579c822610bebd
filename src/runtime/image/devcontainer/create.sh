# shellcheck shell=sh disable=SC2154
# Runs the create commands, as the dev container's user, in a build. The arguments are their
# scripts. `repo`, `before`, `after`, `deferred` and `has_services` are set above this text.
set -e

# In a build that retries a script which was put off, nothing up to that script is put off again.
must_pass=${AGENTLAB_RETRIED_SCRIPT:-}
unset AGENTLAB_RETRIED_SCRIPT

mkdir -p "$repo"
cp -RP "$before/." "$repo"
cd "$repo"

# Many set-up commands expect a git repo, if only to install hooks in it.
if command -v git >/dev/null; then
  git init --quiet
  git add --all --force
  git -c user.name=agentlab -c user.email=agentlab@localhost -c commit.gpgsign=false \
    commit --quiet --no-verify --allow-empty --message "The approved files"
fi

USER=$(id -un 2>/dev/null) || USER=$(id -u)
export USER

# An editor's commands have the PATH of the user's own shell, where version managers put their
# folders. Only the new folders are taken, since /etc/profile often drops those of the image.
shell=$(command -v bash) || shell=/bin/sh
# shellcheck disable=SC2016 # The user's shell expands it.
answer=$("$shell" -lic 'printf "\nPATH=%s" "$PATH"' </dev/null 2>/dev/null) || answer=
added=
IFS=:
for folder in ${answer##*PATH=}; do
  case ":$PATH:" in
    *":$folder:"*) ;;
    *) added=$added$folder: ;;
  esac
done
unset IFS
export PATH="$added$PATH"

# A command that starts a server would otherwise never let the build end.
limit=
if command -v timeout >/dev/null; then
  limit="timeout 3600"
fi

for script; do
  if $limit /bin/sh "$script" </dev/null; then
    [ "$script" != "$must_pass" ] || must_pass=
    continue
  fi
  if [ "$has_services" = false ] || [ -n "$must_pass" ]; then
    echo "that command failed; mend it, or list its key under customizations.agentlab.ignore"
    exit 1
  fi
  # The image remembers a command that is put off, so one bad download must not decide that.
  if $limit /bin/sh "$script" </dev/null; then
    continue
  fi
  echo "that command may need a service, so it and those after it will run before each task"
  echo "$script" >"$deferred"
  break
done

# A workspace's user may be another than this one. Files that sudo made cannot be changed.
cd /
rm -rf "$repo/.git" || true
chmod -R a+rX "$repo" 2>/dev/null || true
mv "$repo" "$after"
