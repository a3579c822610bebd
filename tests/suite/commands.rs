//! The commands that write a task file or read the board.

use indoc::indoc;
use serde_json::json;

use crate::support::{Lab, has};

#[test]
fn task_commits_one_file_and_never_reuses_an_id() {
    let lab = Lab::offline();
    lab.write("AGENTS.md", "Half an edit.\n");
    lab.run(&["task", "Add: a #1 alert!"]).ok();
    lab.type_in(
        &["task", "Add: a #1 alert!", "--after", "add", "-m", "-"],
        "Details.\n",
    )
    .ok();
    assert_eq!(
        lab.read("tasks/add-a-1-alert-2.md"),
        "---\nafter: [add-a-1-alert]\n---\n\n# Add: a #1 alert!\n\nDetails.\n"
    );
    assert_eq!(lab.git(&["status", "--porcelain"]), " M AGENTS.md");
    has(
        lab.run(&["task", "Other", "--agent", "nobody"]).refused(),
        "choose from script",
    );
    has(
        lab.run(&["show", "add"]).refused(),
        "could be add-a-1-alert, add-a-1-alert-2",
    );
}

#[test]
fn status_json_keeps_its_shape() {
    let lab = Lab::offline();
    lab.plan("one", "true");
    let approval = lab.approve(&["--trunk"]);
    lab.run(&["task", "Disk alert"]).ok();
    let status = lab.json(&["status"]);
    let expected = json!({
        "/version": 1,
        "/trunk/head": lab.head(),
        "/trunk/approved": approval,
        "/trunk/reason": null,
        "/tasks/0/id": "disk-alert",
        "/tasks/0/title": "Disk alert",
        "/tasks/0/path": "tasks/disk-alert.md",
        "/tasks/0/state": "queued",
        "/tasks/0/agent": "script",
        "/tasks/0/branch": null,
        "/tasks/0/head": null,
        "/tasks/0/runs": 0,
        "/tasks/0/cost_usd": null,
        "/tasks/0/findings": [],
        "/executions/0/runs": "plans/one.md",
        "/executions/0/approval": approval,
        "/executions/0/target": "production",
        "/executions/0/state": "pending",
        "/executions/0/exit_code": null,
        "/agents/0/name": "script",
        "/agents/0/available_at": null,
    });
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(status.pointer(pointer), Some(value), "{pointer}");
    }
}

#[test]
fn revise_retry_and_cancel_keep_the_rest_of_the_file() {
    let lab = Lab::offline();
    lab.commit("tasks/a.md", "---\r\nowner: ops # ours\r\n---\r\n# A\r\n");
    lab.run(&["cancel", "a"]).ok();
    lab.expect("a", "cancelled");
    lab.run(&["retry", "a"]).ok();
    lab.run(&["revise", "a", "Use tabs."]).ok();
    let expected = indoc! {"
        ---
        owner: ops # ours
        status: To Do
        attempt: 2
        ---
        # A

        ## Revision

        Use tabs.
    "};
    assert_eq!(lab.read("tasks/a.md"), expected.replace('\n', "\r\n"));

    lab.write("tasks/a.md", "Half an edit.\n");
    has(
        lab.run(&["cancel", "a"]).refused(),
        "main was left as it was",
    );
    assert_eq!(lab.read("tasks/a.md"), "Half an edit.\n");
}
