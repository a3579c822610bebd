//! A person in a workspace, and in a box of their own.

use indoc::indoc;

use crate::support::engine::{self, docker};
use crate::support::{Lab, has, lacks, wait_until, wire};
use crate::vendors::{self, AGENTS};

#[test]
#[ignore = "needs a Docker engine"]
fn work_by_hand_is_imported_in_the_persons_name_with_or_without_a_daemon() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nchecks: {has_notes: test -e notes}");
    lab.script("mine", "status: draft", "touch agent");
    lab.script("other", "", "touch other");
    let script = indoc! {"
        grep -c 'Task mine' $AGENTLAB_BRIEFING >notes
        git add .
        git commit -qm Notes
        sleep 900 >/dev/null 2>&1 & touch loose
        exit 3
    "};
    let ran = lab.type_in(&["attach", "script", "--task", "mine"], script);
    assert_eq!(ran.code, Some(3), "{ran:?}");
    has(ran.stderr, &lab.container("script"));
    has(lab.expect("mine", "review"), "ready");
    lab.expect("other", "queued");
    assert_eq!(
        lab.git(&[
            "log",
            "--format=%an",
            "main..agent/script/mine",
            "--",
            "notes",
            "loose"
        ]),
        "operator\noperator"
    );
    assert_eq!(lab.changed("mine"), "loose\nnotes");
    lacks(lab.exec("script", "ps -e -o args").ok(), "sleep");

    let _daemon = lab.up();
    lab.wait_for("other", "review");
    lab.run(&["attach", "script", "--task", "other", "--", "true"])
        .ok();
    lab.expect("other", "review");
    lab.run(&[
        "attach", "script", "--task", "other", "--", "touch", "notes",
    ])
    .ok();
    has(lab.expect("other", "review"), "ready");
    assert_eq!(lab.changed("other"), "notes\nother");
}

#[test]
#[ignore = "needs a Docker engine"]
fn no_run_starts_under_a_person_and_a_lost_terminal_loses_nothing() {
    let lab = Lab::new();
    let daemon = lab.up();
    lab.script("mine", "status: draft", "");
    let session = lab.start(&[
        "attach",
        "script",
        "--task",
        "mine",
        "--",
        "sh",
        "-c",
        "touch half; echo inside; sleep 900",
    ]);
    session.wait_for_log("inside");
    lab.script("next", "", "touch next");
    daemon.wait_for_log("next: queued");
    has(lab.expect("mine", "running"), "by hand");
    has(
        lab.run(&["attach", "script", "--task", "next"]).refused(),
        "already attached",
    );
    drop(session);
    lab.wait_for("next", "review");
    assert_eq!(lab.changed("mine"), "half");
    assert_eq!(lab.changed("next"), "next");
    lacks(lab.exec("script", "ps -e -o args").ok(), "sleep");

    let first = lab.start(&[
        "attach",
        "script",
        "--",
        "sh",
        "-c",
        "echo inside; sleep 900",
    ]);
    first.wait_for_log("inside");
    let shell = lab.start(&[
        "attach",
        "script",
        "--",
        "sh",
        "-c",
        "echo inside; until [ -e ~/go ]; do sleep 0.1; done",
    ]);
    shell.wait_for_log("inside");
    drop(first);
    lab.script("last", "", "touch last");
    daemon.wait_for_log("last: queued");
    has(lab.run(&["status"]).ok(), "attached");
    lab.expect("last", "queued");
    lab.exec("script", "touch ~/go").ok();
    shell.wait();
    lab.wait_for("last", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_starts_on_the_terminal_with_the_briefing_and_is_metered() {
    let model = wire::scripted(&["echo together >out"], "Finished-at-last");
    let lab = vendors::lab(&model);
    for (agent, prompt) in
        AGENTS
            .into_iter()
            .zip(["bypass", "Open restricted", "Type your message"])
    {
        lab.commit(
            &format!("tasks/with-{agent}.md"),
            &format!("---\nstatus: draft\n---\nPaint it for {agent}.\n"),
        );
        let mut terminal = lab.on_terminal(&format!("agentlab attach {agent} --task with-{agent}"));
        terminal.wait_for_log(prompt);
        terminal.enter("");
        terminal.say("Go on");
        terminal.wait_for_log("Finished-at-last");
        terminal.say("/quit");
        terminal.wait();
        assert_eq!(lab.on_branch(&format!("with-{agent}"), "out"), "together");
        assert!(
            model
                .received()
                .iter()
                .any(|request| request.text().contains(&format!("Paint it for {agent}.")))
        );
        assert!(lab.task(&format!("with-{agent}"))["cost_usd"].as_f64() > Some(0.0));
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn exec_is_a_hardened_box_that_passes_streams_and_codes_on_and_leaves_nothing() {
    let lab = Lab::new();
    let ran = lab.type_in(
        &["exec", "--", "sh", "-c", "cat; id -u; touch /x; exit 7"],
        "in\n",
    );
    assert_eq!(ran.code, Some(7));
    assert_eq!(ran.stdout.as_str(), "in\n1000\n");
    has(ran.stderr, "Read-only file system");
    assert_eq!(
        lab.run(&[
            "exec",
            "--files",
            "main",
            "--",
            "sh",
            "-c",
            "rm AGENTS.md && ls agents"
        ])
        .ok(),
        "script.md"
    );
    assert_eq!(
        lab.run(&["exec", "--timeout", "1s", "--", "sleep", "900"])
            .code,
        Some(124)
    );
    assert_ne!(lab.run(&["exec", "--", "no-such-program"]).code, Some(0));
    has(lab.on_terminal("agentlab exec tty").wait(), "/dev/pts/");
    assert_eq!(
        lab.run(&[
            "-C",
            "..",
            "exec",
            "--image",
            engine::tools_image(),
            "echo",
            "anywhere"
        ])
        .ok(),
        "anywhere"
    );

    let boxed = lab.start(&["exec", "--", "sh", "-c", "echo inside; sleep 900"]);
    boxed.wait_for_log("inside");
    let left = || {
        docker(&["ps", "-aq", "--filter", &lab.label()]).ok()
            + &docker(&["volume", "ls", "-q", "--filter", &lab.label()]).ok()
    };
    lab.run(&["scan", &left(), "--min", "100"]).ok();
    boxed.interrupt();
    wait_until("nothing is left", || left().is_empty());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_visit_that_changes_nothing_clears_nothing_and_a_hang_up_keeps_everything() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED, lane: [docs]}, wide: {SCRIPTED}}\nreview: {rounds: 0}",
    );
    lab.commit(".gitignore", "*.local\n");
    lab.script("stray", "", "touch stray");
    lab.up_once();
    let before = lab.json(&["review", "stray"]);
    lab.run(&[
        "attach",
        "wide",
        "--task",
        "stray",
        "--",
        "touch",
        "notes.local",
    ])
    .ok();
    assert_eq!(lab.json(&["review", "stray"]), before);
    lab.exec("wide", "ls /workspace/kept/stray-*/notes.local")
        .ok();

    lab.script("mine", "", "echo agent >half");
    let session = lab.start(&[
        "attach",
        "wide",
        "--task",
        "mine",
        "--",
        "sh",
        "-c",
        "echo person >half; echo inside; sleep 900",
    ]);
    session.wait_for_log("inside");
    lab.sh(&format!("kill -HUP {}", session.pid()));
    lab.wait_for("mine", "review");
    assert_eq!(lab.on_branch("mine", "half"), "person");
}
