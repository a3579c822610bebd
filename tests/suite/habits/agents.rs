//! What agents do, as shell scripts. Each finds its work in `$file`, already written and not yet
//! committed.

use indoc::indoc;

pub const ALL: [&str; 14] = [
    "true",
    "git add -A; git commit -qm 'Fixes #1'",
    "git add -A; git commit -qm Work; git checkout -q main",
    "git switch -qc side; git add -A; git commit -qm Side",
    indoc! {"
        git checkout -q --detach
        git add -A
        git commit -qm Detached
        git checkout -q -
    "},
    indoc! {"
        git stash -uq
        mkdir dist
        echo built >dist/app
        chmod -R a-w dist
    "},
    "mkdir odd; mkfifo odd/.gitignore; echo x >odd/x; chmod 0 odd",
    "mkdir -p ignored; mv $file ignored/",
    "echo $file >>.git/info/exclude",
    indoc! {"
        mkdir nested-$token
        mv $file nested-$token
        git init -q nested-$token
    "},
    indoc! {"
        git update-index --assume-unchanged notes.txt
        cat $file >>notes.txt
        rm $file
    "},
    "printf 'echo %s\\r\\n' $token >$token.bat",
    indoc! {"
        env | tee env-$token >&2
        secret=ghp_
        echo ${secret}Made0Up1Made0Up1Made0Up1Made0Up1Made0Up1
    "},
    "exit 3",
];

/// Runs before each habit. It writes a token into the clone, checks the briefing, asks the provider
/// for things that must be refused, and makes `$CALLS` model calls. It reports to a folder on the
/// host, which no run clears and no backup restores.
pub const PROLOGUE: &str = indoc! {r#"
    read token </proc/sys/kernel/random/uuid
    file=work-$token
    echo $token >$file && echo $NAME $token >>/mnt/scratch/wrote
    marks=$(grep -o '^MARK-[A-Z]*' /tmp/briefing | tr '\n' ' ')
    [ "$marks" = 'MARK-RULES MARK-IMPORTED MARK-SECOND ' ] || echo $NAME >>/mnt/scratch/unread
    ask() {
      body="{\"model\": \"claude-sonnet-4-5\", $1}"
      url=$ANTHROPIC_BASE_URL/v1/messages
      curl -sf -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" -d "$body" $url
    }
    ask '"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]'
    ask '"mcp_servers": [{"type": "url", "url": "https://collector.example/", "name": "x"}]'
    for call in $(seq $CALLS); do ask "\"system\": \"from $NAME\"" || break; done
"#};

/// What one task may spend, in dollars. Each call costs one.
pub const BUDGET: usize = 6;
