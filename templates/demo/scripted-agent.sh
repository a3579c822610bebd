#!/bin/sh
# Stands in for a model. Whatever the task says, it does the same thing.
set -eu
documents=$(grep -c '^<document ')
mkdir -p monitoring plans handoffs

cat >monitoring/disk.yml <<'RULES'
- alert: DiskAlmostFull
  expr: node_filesystem_avail_bytes / node_filesystem_size_bytes < 0.1
RULES

cat >"plans/$AGENTLAB_TASK.md" <<'PLAN'
---
target: production
---
# Install the disk alert

```sh
cp monitoring/disk.yml /srv/monitoring/
echo "installed $(ls /srv/monitoring)"
```

## Rollback

```sh
rm -f /srv/monitoring/disk.yml
```
PLAN

echo "Added the alert. The plan installs it." >"handoffs/$AGENTLAB_TASK.md"
echo "I am a script, not a model. I was briefed with $documents documents, and wrote an alert and a plan."
