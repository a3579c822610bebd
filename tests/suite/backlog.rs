//! A board that Backlog.md's own CLI made.

use indoc::indoc;

use crate::support::lab::SCRIPTED;
use crate::support::{Lab, engine, has};

#[test]
#[ignore = "needs a Docker engine"]
fn a_backlog_md_board_runs_unchanged_and_shows_approved_work_as_done() {
    let lab = Lab::empty().on_engine();
    let folder = lab.repo.clone();
    let backlog = |script: &str| engine::in_peers_image(&folder, script);
    lab.sh(indoc! {"
        git init -qb main
        git config user.name operator
        git config user.email operator@localhost
    "});
    backlog(indoc! {r#"
        backlog init Shop --defaults --integration-mode none
        script() { printf '#!script\n%s; exit' "$1"; }
        backlog task create Old -s Done
        backlog task complete 1
        options='-a @Script --priority high --dep 1'
        first=$(script 'touch first')
        backlog task create 'CLI: mend #12' $options -d "$first" --ac Works
        backlog task create Second -l script --dep 2 -d "$(script 'ls first >second')"
        backlog task create Mine -a @sam
        backlog task create Begun -s 'In Progress'
        backlog draft create Idea
    "#});
    lab.sh("git add . && git commit -qm Board");
    has(
        lab.run(&["init", "--dry-run"]).ok(),
        "  backlog/tasks/task-3 - Second.md",
    );
    let lab = lab.set_up(
        engine::tools_image(),
        &format!("tasks: [backlog/tasks]\nagents: {{script: {{{SCRIPTED}}}}}"),
    );
    lab.up_once();
    lab.expect("task-2", "review");
    has(lab.expect("task-3", "waiting"), "it comes after task-2");
    has(lab.expect("task-4", "waiting"), "it is assigned to sam");
    has(lab.expect("task-5", "waiting"), "In Progress");

    lab.approve(&["task-2"]);
    lab.up_once();
    assert_eq!(lab.on_branch("task-3", "second"), "first");
    lab.expect("task-2", "done");
    has(
        backlog("backlog task list --plain -s Done"),
        "TASK-2 - CLI: mend #12",
    );
    assert_eq!(lab.git(&["status", "--porcelain"]), "");
}
