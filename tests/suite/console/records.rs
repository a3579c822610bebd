//! What the console's pages say of the past: timelines, the audit trail, logs and long lists.

use indoc::indoc;
use serde_json::json;

use crate::support::client::Client;
use crate::support::{Lab, array, engine, has, lacks, wait_until};

#[track_caller]
fn has_in_order(page: &str, parts: &[&str]) {
    let mut rest = page;
    for part in parts {
        has(rest, part);
        rest = rest.split_once(part).unwrap().1;
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_timeline_has_what_everybody_did_and_the_audit_what_each_approval_changed() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nbudget: {day: 5}");
    let script = "grep -q '^## Answer' /tmp/briefing && date +%N >out && exit; agentlab ask 'Which port?'; exit";
    lab.script("work", "", script);
    lab.up_once();
    lab.run(&["answer", "work", "Use 8080"]).ok();
    lab.run(&["cancel", "work"]).ok();
    lab.run(&["retry", "work"]).ok();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    lab.wait_for("work", "review");
    client
        .post("/tasks/work/revise", json!({"text": "Once more"}))
        .json();
    lab.wait_for("work", "review");
    lab.approve(&["work"]);
    lab.reconfigure("day: 5", "day: 500");
    let approval = lab.head();
    wait_until("the console has it", || {
        client.page("/audit").contains(&approval)
    });

    let page = client.page("/tasks/work");
    let (_, timeline) = page.split_once("<h2>Timeline").unwrap();
    has_in_order(
        timeline,
        &[
            "approved by",
            "Changes asked for",
            "a-operator",
            "Once more",
            "Retried",
            "Cancelled",
            "Answered",
            "Use 8080",
            "Committed",
        ],
    );
    has(timeline, "Which port?");

    let found = client.page("/audit?file=config");
    has(&found, "Write .agentlab/config.yaml");
    lacks(&found, "Lands ");
    has(client.page(&format!("/audit/{approval}")), "<mark>500");
    has(client.page("/audit?find=unheard+of"), "No approval matches");
    assert_eq!(array(&client.get("/audit?file=out")["approvals"]).len(), 1);
    let printed = lab.run(&["audit", "--file", "CONFIG.yaml", "--diff"]).ok();
    has(&printed, "+budget: {day: 500}");
    lacks(&printed, "lands work");
    let in_full = lab.repo.join(".agentlab/config.yaml");
    for path in ["../.agentlab/config.yaml", in_full.to_str().unwrap()] {
        assert_eq!(lab.run(&["audit", "--file", path, "--diff"]).ok(), printed);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn no_list_ends_silently_and_the_latest_finished_task_is_first() {
    let lab = Lab::new();
    for number in 0..35 {
        lab.commit(
            "tasks/edited.md",
            &format!("---\nstatus: draft\n---\n# Edition {number}\n"),
        );
    }
    lab.script("dropped", "", "touch dropped");
    for id in 1..=5 {
        lab.script(
            &format!("ideas{id}"),
            "",
            &format!(
                "touch {id}; for n in 1 2 3 4 5; do agentlab propose \"Idea {id}$n\" Soon; done"
            ),
        );
    }
    lab.up_once();
    lab.run(&["cancel", "dropped"]).ok();
    std::thread::sleep(std::time::Duration::from_secs(1));
    lab.approve(&["ideas1"]);
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    let board = client.page("/");
    assert_eq!(board.matches("<strong>Idea ").count(), 25);
    has_in_order(&board, &["Finished", "Task ideas1", "Task dropped"]);
    has(client.page("/tasks/ideas2"), "and drop its 5 proposals");
    has(client.page("/tasks/edited"), "Show all 35");
    has(client.page("/tasks/edited?timeline=all"), "Committed");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_log_survives_a_huge_line_a_progress_bar_and_a_restart() {
    let lab = Lab::new();
    let script = indoc! {r"
        echo before; printf '10%%\r100%%\n'
        head -c 400000 /dev/zero | tr '\0' x; echo; touch out
    "};
    lab.script("work", "", script);
    lab.plan(
        "slow",
        "echo early; until [ -e /srv/go ]; do sleep 0.1; done; echo late",
    );
    lab.approve(&["--trunk"]);
    let killed = lab.up();
    lab.wait_for("work", "review");
    lab.wait_for_log("plans/slow.md", "early");
    drop(killed);
    let restarted_at = jiff::Timestamp::now();
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "viewer");
    std::fs::write(lab.production.join("go"), "").unwrap();
    lab.wait_for_log("plans/slow.md", "late");

    let stream = client.page("/api/v1/tasks/work/stream");
    has(&stream, "before");
    has(&stream, r"10%\n100%");
    has(
        client.send("GET", "/api/v1/tasks/work/log", "").head,
        "work%2Drun%2D1%2Ejsonl",
    );
    let id = client.get("/status")["executions"][0]["id"].take();
    let log = client.page(&format!("/api/v1/executions/{}/log", id.as_str().unwrap()));
    let early = log
        .lines()
        .rfind(|line| line.contains("\"early\""))
        .unwrap();
    let entry: serde_json::Value = serde_json::from_str(early).unwrap();
    assert!(
        entry["at"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            < restarted_at
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_intake_lists_every_file_loses_abandoned_parts_and_lets_one_be_deleted() {
    let lab = Lab::empty().on_engine();
    lab.sh("mkdir ../intake; cd ../intake; touch $(seq -f file%g 60); touch -d '1 hour ago' .agentlab-upload-x");
    let config = format!(
        "agents: {{script: {{SCRIPTED, mounts: {{intake: '{}'}}}}}}",
        lab.beside("intake").display()
    );
    let lab = lab.set_up(engine::tools_image(), &config);
    let daemon = lab.up();
    let client = Client::new(&lab, &daemon, "operator");
    assert_eq!(client.page("/agents").matches("<code>file").count(), 60);
    assert!(!lab.beside("intake/.agentlab-upload-x").exists());
    let remove = |name: &str| {
        client
            .post("/agents/script/remove-from-intake", json!({"name": name}))
            .status
    };
    assert_eq!(
        [remove("file7"), remove("file7"), remove("../lab/AGENTS.md")],
        [200, 404, 422]
    );
    assert_eq!(lab.sh("ls ../intake | wc -l"), "59");
}
