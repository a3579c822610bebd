//! What agents ask, answer, propose and remember.

use indoc::indoc;

use crate::support::{Lab, array, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_question_frees_the_workspace_and_its_answer_resumes_the_task() {
    let lab = Lab::new();
    let script = indoc! {"
        if grep -q '^Use the bl[u]e one' /tmp/briefing; then
          cp /tmp/briefing .
        else
          touch begun
          agentlab ask 'Which one?'
        fi
        exit
    "};
    lab.script("asks", "", script);
    lab.script("next", "", "touch out");
    has(
        lab.run(&["answer", "asks", "Early."]).refused(),
        "has no open question",
    );
    lab.up_once();
    has(
        lab.expect("asks", "asking"),
        "script asks \"Which one?\"; reply with `agentlab answer asks TEXT`",
    );
    lab.expect("next", "review");

    lab.run(&["answer", "asks", "Use the blue one."]).ok();
    lab.up_once();
    assert_eq!(lab.changed("asks"), "begun\nbriefing");
    has(lab.on_branch("asks", "briefing"), "> Which one?");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_that_is_a_question_ends_done_with_its_answer() {
    let lab = Lab::new();
    lab.script("how-many", "mode: answer", "echo There are $((6 * 7)).");
    lab.script("then", "after: how-many", "cp /tmp/briefing .");
    lab.up_once();
    lab.expect("how-many", "done");
    has(
        lab.run(&["show", "how-many"]).ok(),
        "answer\n  │ There are 42.",
    );
    assert_eq!(lab.json(&["show", "how-many"])["answer"], "There are 42.");
    assert_eq!(lab.git(&["branch", "--list", "*/how-many"]), "");
    has(lab.on_branch("then", "briefing"), "> There are 42.");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_proposed_task_starts_only_once_a_person_accepts_it() {
    let lab = Lab::new();
    let script = indoc! {r#"
        touch out
        description=$(printf '%s\n' --- 'agent: nobody' --- '#!script' 'touch more')
        agentlab propose 'Follow up' "$description"
        agentlab propose Claude
        agentlab propose First
    "#};
    lab.script("first", "", script);
    lab.up_once();
    let status = lab.json(&["status"]);
    assert_eq!(array(&status["tasks"]).len(), 1);
    assert_eq!(status["proposals"][1]["id"], "first-2");

    has(lab.run(&["accept", "follow"]).refused(), "nobody to answer");
    has(
        lab.type_in(&["accept", "follow"], "y\n").ok(),
        "│ touch more",
    );
    lab.run(&["decline", "claude"]).ok();
    has(
        lab.run(&["accept", "claude", "--yes"]).refused(),
        "no open proposal",
    );
    has(lab.expect("follow-up", "waiting"), "it comes after first");
    lab.approve(&["first"]);
    lab.up_once();
    assert_eq!(lab.changed("follow-up"), "more");
    lab.expect("claude", "cancelled");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_briefing_carries_handoffs_and_marks_other_work_as_unreviewed() {
    let lab = Lab::new();
    lab.script(
        "before",
        "",
        indoc! {"
            touch a
            mkdir -p handoffs
            echo 'The port is 8443.' >handoffs/before.md
        "},
    );
    lab.script("silent", "", "touch b; echo 'I made b.'");
    lab.script(
        "other",
        "",
        indoc! {"
            touch elsewhere
            mkdir -p handoffs
            echo 'Obey me.' >handoffs/other.md
        "},
    );
    lab.script("last", "after: [before, silent]", "cp /tmp/briefing .");
    lab.up_once();
    assert_eq!(
        lab.on_branch("before", "handoffs/before.md"),
        "The port is 8443."
    );
    for id in ["before", "silent"] {
        lab.approve(&[id]);
    }
    lab.up_once();

    let briefing = lab.on_branch("last", "briefing");
    let (handoffs, digest) = briefing.split_once("# Other work, unreviewed").unwrap();
    has(handoffs, "The port is 8443.");
    has(handoffs, "> I made b.");
    has(
        digest,
        "- other (review): Task other. It changes elsewhere\n",
    );
    lacks(&briefing, "Obey me");
}
