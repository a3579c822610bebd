//! What a diff shows in a terminal, and comments on its lines.

use crate::support::{Lab, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_moved_file_shows_only_its_edit_and_a_comment_keeps_its_line() {
    let lab = Lab::new();
    let lines: String = (1..=200).map(|number| format!("line {number}\n")).collect();
    lab.commit("old.txt", &lines);
    lab.script(
        "work",
        "",
        "git mv old.txt new.txt; sed -i 's/^line 100$/lime 100/' new.txt; exit",
    );
    lab.up_once();
    let review = lab.run(&["review", "work"]).ok();
    has(&review, "from old.txt");
    has(&review, "+lime 100");
    lacks(&review, "line 7\n");

    for (place, cause) in [
        ("new.txt:201", "200 lines"),
        ("other.txt:1", "no file"),
        ("new.txt", "not a line"),
    ] {
        has(
            lab.run(&["revise", "work", "--at", place, "A typo"])
                .refused(),
            cause,
        );
    }
    lab.run(&["revise", "work", "--at", "new.txt:100", "A typo"])
        .ok();
    has(
        lab.read("tasks/work.md"),
        "At `new.txt:100`, which read:\n\n> lime 100\n\nA typo",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_running_agent_shows_its_work_so_far_and_takes_a_note_without_stopping() {
    let lab = Lab::new();
    lab.script(
        "work",
        "",
        "echo begun | tee draft; until agentlab notes | grep blue >heard; do sleep 0.1; done; exit",
    );
    let _daemon = lab.up();
    lab.wait_for_log("work", "begun");
    has(lab.run(&["review", "work", "--so-far"]).ok(), "+begun");
    lab.run(&["say", "work", "Make it blue"]).ok();
    lab.wait_for("work", "review");
    assert_eq!(lab.on_branch("work", "heard"), "Make it blue");
    assert_eq!(lab.history("work"), ["script request: finished"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_note_that_the_agent_never_fetched_gets_a_run_of_its_own() {
    let lab = Lab::new();
    let script = "echo begun; until [ -e /home/agent/go ]; do sleep 0.1; done
        grep -c '^Make it blue' /tmp/briefing >>heard; exit 0";
    lab.script("work", "", script);
    let _daemon = lab.up();
    lab.wait_for_log("work", "begun");
    lab.run(&["say", "work", "Make it blue"]).ok();
    lab.exec("script", "touch ~/go").ok();
    crate::support::wait_until("both runs have finished", || {
        lab.history("work") == ["script request: finished"; 2]
    });
    assert_eq!(lab.on_branch("work", "heard"), "0\n1");
}
