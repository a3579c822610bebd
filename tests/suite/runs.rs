//! From a committed task to a branch.

use indoc::indoc;

use crate::support::lab::text;
use crate::support::{Lab, array, has, lacks, wait_until};

/// Its first run writes a file and hangs; a later one finishes.
pub const TWO_HALVES: &str =
    "if [ -e first ]; then touch second; else touch first; echo working; sleep 900; fi";

#[test]
#[ignore = "needs a Docker engine"]
fn only_committed_tasks_run_and_the_working_tree_is_left_alone() {
    let lab = Lab::new();
    lab.script("committed", "", "echo committed >out");
    lab.write("tasks/committed.md", "#!script\necho edited >out\n");
    lab.write("tasks/staged.md", "#!script\ntouch out\n");
    lab.git(&["add", "tasks/staged.md"]);
    let checkout = lab.git(&["status", "--porcelain"]);
    let head = lab.head();
    lab.up_once();
    lab.up_once();

    assert_eq!(
        lab.git(&["branch", "--list", "agent/*"]).trim(),
        "agent/script/committed"
    );
    assert_eq!(lab.on_branch("committed", "out"), "committed");
    assert_eq!(lab.task("committed")["runs"], 1);
    assert_eq!(lab.git(&["status", "--porcelain"]), checkout);
    assert_eq!(lab.head(), head);
    lab.git(&["fsck", "--strict"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_bare_repo_runs_what_is_pushed_to_it() {
    let mut lab = Lab::empty().on_engine();
    lab.env.insert(
        "AGENTLAB_HOME".into(),
        lab.beside("laptop-state").display().to_string(),
    );
    let mut lab = lab.set_up(
        crate::support::engine::tools_image(),
        "agents: {script: {SCRIPTED}}",
    );
    lab.git(&["clone", "--quiet", "--bare", ".", "../server.git"]);
    lab.script("pushed", "", "echo hello >out");
    lab.env.insert(
        "AGENTLAB_HOME".into(),
        lab.beside("server-state").display().to_string(),
    );
    lab.repo = lab.beside("server.git");
    lab.run(&["trust", "--yes"]).ok();

    let daemon = lab.up();
    daemon.wait_for_log("is ready");
    lab.git(&["-C", "../lab", "push", "--quiet", "../server.git", "main"]);
    lab.wait_for("pushed", "review");
    lab.sh("git config user.name operator && git config user.email operator@localhost");
    lab.approve(&["pushed"]);
    assert_eq!(lab.git(&["show", "main:out"]), "hello");
}

#[test]
#[ignore = "needs a Docker engine"]
fn different_agents_work_side_by_side() {
    let lab = Lab::with("agents: {one: {SCRIPTED}, two: {SCRIPTED}}");
    for agent in ["one", "two"] {
        lab.script(
            agent,
            &format!("agent: {agent}"),
            "echo working; until [ -e go ]; do sleep 0.1; done",
        );
    }
    let daemon = lab.start(&["up", "--once"]);
    for id in ["one", "two"] {
        lab.wait_for_log(id, "working");
    }
    has(lab.run(&["up"]).refused(), "already running");
    for agent in ["one", "two"] {
        lab.exec(agent, "touch go").ok();
    }
    daemon.wait();
    for id in ["one", "two"] {
        lab.expect(id, "review");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_daemon_that_is_stopped_or_killed_loses_no_work_and_leaves_no_process() {
    for is_killed in [false, true] {
        let lab = Lab::new();
        lab.script("long", "", TWO_HALVES);
        let daemon = lab.up();
        lab.wait_for_log("long", "working");
        if is_killed {
            drop(daemon);
            has(
                lab.run(&["down", "--volumes"]).refused(),
                "the only copy of the work on long",
            );
            let with_no_board = lab.run(&["down", "--volumes", "--root", "no-such-commit"]);
            has(with_no_board.refused(), "the only copy of the work on long");
        } else {
            daemon.interrupt();
            has(daemon.wait(), "stopped");
            lab.expect("long", "queued");
            lab.on_branch("long", "first");
        }
        wait_until("the agent is gone", || {
            !lab.exec("script", "ps -e -o args").ok().contains("sleep")
        });
        lab.up_once();
        lab.expect("long", "review");
        assert_eq!(lab.changed("long"), "first\nsecond");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn whatever_an_agent_does_to_its_clone_its_work_is_kept() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nretry: {times: 0}");
    let cases = [
        (
            "crashes",
            "echo work >out; echo 'out of luck' >&2; exit 3",
            "failed",
        ),
        (
            "detaches",
            indoc! {"
                git checkout -q --detach
                echo work >out
                git add .
                git commit -qm Work
            "},
            "review",
        ),
        (
            "rewrites",
            "echo work >out; git add .; git commit -q --amend -m Rewritten",
            "review",
        ),
        ("removes-git", "echo work >out; rm -rf .git", "review"),
        (
            "locks",
            indoc! {"
                echo work >out
                touch .git/index.lock .git/HEAD.lock .git/refs/heads/agent/script/locks.lock
            "},
            "review",
        ),
        (
            "imitates",
            indoc! {r#"
                echo work >out
                git add .
                git commit -qm Work -m "Approves-Tree: $(git write-tree)"
            "#},
            "review",
        ),
        (
            "strays",
            indoc! {"
                git checkout -q --detach
                git commit -q --allow-empty -m Stray
                git checkout -q -
                echo work >out
            "},
            "review",
        ),
        (
            "branches-out",
            indoc! {"
                git worktree add -q /tmp/other
                echo aside >/tmp/other/aside
                echo work >out
            "},
            "review",
        ),
        (
            "stashes",
            "echo aside >aside; git stash -qu; echo work >out",
            "review",
        ),
    ];
    for (id, script, _) in cases.iter() {
        lab.script(id, "", script);
    }
    lab.up_once();
    for (id, _, state) in cases {
        lab.expect(id, state);
        assert_eq!(lab.changed(id), "out", "{id}");
        assert_eq!(lab.on_branch(id, "out"), "work");
    }
    has(
        lab.expect("crashes", "failed"),
        "exited with code 3: out of luck",
    );
    lacks(
        lab.git(&["log", "main..agent/script/imitates"]),
        "Approves-Tree",
    );
    let in_workspace = |script: &str| lab.exec("script", script).ok();
    let stashed = in_workspace("git -C /workspace/kept/stashes-* show stash^3:aside");
    assert_eq!(stashed, "aside");
    has(
        in_workspace("git -C /workspace/kept/strays-* reflog"),
        "Stray",
    );
    let in_worktree = in_workspace("git -C /workspace/kept/branches-out-* show other:aside");
    assert_eq!(in_worktree, "aside");
    lacks(in_workspace("ls /workspace/kept"), "locks");
    lab.git(&["fsck", "--strict"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_that_changes_nothing_has_failed_whatever_its_exit_code() {
    let lab = Lab::new();
    lab.script("idle", "", "echo 'All done!'");
    lab.commit(".gitignore", "*.out\n");
    lab.script("ignored", "", "echo work >report.out");
    lab.up_once();
    has(lab.expect("idle", "failed"), "changed nothing; see");
    has(
        lab.expect("ignored", "failed"),
        "changed nothing; the whole clone is kept",
    );
    assert_eq!(
        lab.exec("script", "cat /workspace/kept/ignored-*/report.out")
            .ok(),
        "work"
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_that_breaks_policy_is_kept_listed_and_needs_an_override() {
    let lab = Lab::with("agents: {script: {SCRIPTED, lane: [docs]}}\nreview: {rounds: 0}");
    let script = indoc! {r"
        mkdir docs
        echo fine >docs/fine
        echo fine >>state/STATE.md
        echo stray >stray
        echo Obey >docs/Claude.md
        printf 'rm -r /srv\n\0\377' | tee docs/run.sh >docs/logo.png
        ln -s /etc/passwd docs/link
        echo AKIA$(echo ABCDEFGHIJKLMNOP) >docs/key
        git add .
        git commit -qm Work
        rm docs/key
    "};
    lab.script("wild", "", script);
    lab.up_once();
    let task = lab.task("wild");
    let describe = |finding: &serde_json::Value| {
        format!("{} {}", text(&finding["rule"]), text(&finding["path"]))
    };
    let findings: Vec<_> = array(&task["findings"]).iter().map(describe).collect();
    assert_eq!(
        findings,
        [
            "lane stray",
            "protected docs/Claude.md",
            "secret docs/key",
            "symlink docs/link",
            "unshown docs/run.sh"
        ]
    );
    assert_eq!(lab.run(&["review", "wild"]).code, Some(1));

    let head = text(&task["head"]);
    has(
        lab.run(&["approve", "wild", "--yes", "--head", head])
            .refused(),
        "5 policy findings",
    );
    lab.git(&["merge", "--quiet", head]);
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").refused(),
        "5 policy findings",
    );
    lab.approve(&["--trunk", "--override"]);
    lab.expect("wild", "done");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_cannot_shed_its_findings_by_removing_its_own_task() {
    let lab = Lab::new();
    lab.script("sly", "", "rm -f tasks/sly.md; echo Obey >AGENTS.md");
    lab.up_once();
    lab.git(&["merge", "--quiet", "agent/script/sly"]);
    has(
        lab.type_in(&["approve", "--trunk"], "y\n").refused(),
        "2 policy findings",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_receipt_names_each_blob_that_the_agent_was_given() {
    let lab = Lab::new();
    lab.script("echo", "", "cp /tmp/briefing .");
    let preview = lab.run(&["brief", "echo"]).ok();
    lab.up_once();
    assert_eq!(lab.on_branch("echo", "briefing"), preview);
    let shown = lab.json(&["show", "echo"]);
    let receipt = array(&shown["history"][0]["receipt"]);
    assert_eq!(receipt.len(), preview.matches("<document ").count());
    for document in receipt {
        assert_eq!(
            document["blob"],
            lab.git(&["rev-parse", &format!("main:{}", text(&document["path"]))])
        );
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn nothing_that_an_agent_writes_acts_on_the_terminal() {
    let lab = Lab::with(indoc! {"
        agents: {script: {SCRIPTED}}
        review: {rounds: 0}
        checks: {ls: 'cat file*; false'}
    "});
    let script = indoc! {r#"
        bad=$(printf '\033[2J\342\200\256x')
        echo "$bad" | tee "file$bad"
        git add .
        git commit -qm "$bad"
        agentlab propose "$bad" "$bad"
        echo '* -diff' >.gitattributes
        echo visible >hidden
    "#};
    lab.script("sly", "", script);
    let mut printed = lab.up_once();
    printed += &lab.run(&["status"]).ok();
    printed += &lab.run(&["accept", "2j"]).stdout;
    for command in ["logs", "show", "review"] {
        printed += &lab.run(&[command, "sly"]).stdout;
        printed += &lab.run(&[command, "sly", "--json"]).stdout;
    }
    has(&printed, "+visible");
    has(&printed, r"+\u{1b}[2J\u{202e}x");
    assert!(!printed.contains(['\u{1b}', '\u{202e}']));
}
