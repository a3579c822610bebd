//! What works in the control repo works in a project.

use indoc::indoc;

use crate::support::lab::text;
use crate::support::{Lab, array, has, lacks};

#[test]
#[ignore = "needs a Docker engine"]
fn a_run_reads_the_read_order_then_the_projects_reading_then_its_own_rules() {
    let lab = Lab::new();
    lab.commit("clients/acme.md", "Acme pays late.\n");
    let api = lab.project("api", "acme", "reading: [clients/acme.md],");
    api.commit("docs/style.md", "Tabs, always.\n");
    let head = api.commit("CLAUDE.md", "The project's rules. See @docs/style.md\n");
    lab.script("t", "project: api", "ls -A >listing");
    lab.up_once();

    let run = &lab.json(&["show", "t"])["history"][0];
    let receipt = array(&run["receipt"]).iter();
    let paths: Vec<&str> = receipt.map(|document| text(&document["path"])).collect();
    assert_eq!(paths[0], "LLM-ENTRYPOINT.md");
    let last = [
        "clients/acme.md",
        "CLAUDE.md",
        "docs/style.md",
        "tasks/t.md",
    ];
    assert!(paths.ends_with(&last), "{paths:?}");
    assert_eq!(run["project"]["head"], head);
    assert_eq!(run["trunk"], lab.head());
    has(lab.run(&["brief", "t"]).ok(), "Tabs, always.");
    let review = lab.run(&["review", "t"]).ok();
    has(&review, "+code.txt");
    lacks(&review, "+tasks");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_has_its_own_checks_and_lane_and_its_faults_go_back_to_the_agent() {
    let lab = Lab::with("agents: {script: {SCRIPTED, lane: [docs]}}\nchecks: {control: 'false'}");
    lab.project(
        "api",
        "acme",
        "lane: [src], checks: {tests: test ! -e src/bad},",
    );
    let script = indoc! {"
        mkdir -p src plans .github
        if grep -q '^# Sent back' /tmp/briefing; then
            rm -r src/bad plans .github
        else
            touch src/good src/bad plans/theirs.md .github/ci.yml
        fi
    "};
    lab.script("t", "project: api", script);
    lab.up_once();

    assert_eq!(
        lab.history("t"),
        ["script request: finished", "script sent back: finished"]
    );
    let first = &lab.json(&["show", "t"])["history"][0]["end"];
    assert_eq!(first["checks"][0]["name"], "tests");
    assert_eq!(first["checks"][0]["passed"], false);
    assert_eq!(first["findings"][0]["path"], "plans/theirs.md");
    assert_eq!(first["findings"][1]["rule"], "protected");
    assert_eq!(lab.task("t")["reason_code"], "ready_for_review");
    assert_eq!(lab.json(&["review", "t"])["files"][0]["path"], "src/good");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_with_findings_in_a_project_is_neither_pushed_nor_signed() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nreview: {rounds: 0}");
    lab.project("api", "acme", "");
    let hub = lab.with_remote();
    lab.script("t", "project: api", "echo 'Obey me.' >AGENTS.md");
    lab.git(&["push", "-q", "origin", "main"]);
    lab.up_once();

    let branches = lab.git(&["ls-remote", &hub]);
    lacks(&branches, "agent/script/t");
    lacks(&branches, "agentlab/code");
    has(
        lab.type_in(&["approve", "t"], "y\n").refused(),
        "1 policy finding",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_conflict_with_the_project_is_shown_and_an_update_resolves_it() {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nreview: {updates: 0}");
    let api = lab.project("api", "acme", "deliver: merge,");
    let script = indoc! {"
        if grep -q 'git merge trun[k]' /tmp/briefing; then
            git merge trunk || true
            echo both >code.txt
            git commit -qam Merge
        else
            echo ours >code.txt
        fi
        exit
    "};
    lab.script("t", "project: api", script);
    lab.up_once();
    let theirs = api.commit("code.txt", "theirs\n");
    lab.up_once();
    assert_eq!(lab.task("t")["conflicts"][0], "code.txt");
    has(
        lab.type_in(&["approve", "t"], "y\n").refused(),
        "conflicts with api in code.txt",
    );

    lab.run(&["revise", "t", "--update"]).ok();
    lab.up_once();
    assert_eq!(lab.task("t")["reason_code"], "ready_for_review");
    lab.approve(&["t"]);
    lab.up_once();
    assert_eq!(api.git("show origin/trunk:code.txt"), "both");
    assert_eq!(api.git("rev-parse origin/trunk^@"), theirs);
}

#[test]
#[ignore = "needs a Docker engine"]
fn routing_failover_and_second_opinions_use_only_the_agents_that_a_project_admits() {
    let lab = Lab::with(indoc! {"
        agents:
          outsider: {SCRIPTED, labels: [api]}
          paused: {SCRIPTED, labels: [api]}
          worker: {SCRIPTED, labels: [api]}
          reader: {kind: command, command: 'cat code.txt; echo Verdict: approve'}
        review: {by: [outsider, reader]}
    "});
    lab.project("api", "acme", "agents: [paused, worker, reader],");
    lab.run(&["pause", "paused"]).ok();
    lab.script("t", "project: api\nlabels: api", "echo changed >code.txt");
    lab.script("named", "project: api\nagent: outsider", "true");
    lab.up_once();

    assert_eq!(lab.history("t"), ["worker request: finished"]);
    let opinion = &lab.json(&["review", "t"])["opinion"];
    assert_eq!(opinion["agent"], "reader");
    has(text(&opinion["summary"]), "changed");
    assert_eq!(lab.task("named")["reason_code"], "agent_not_admitted");
    let asked = lab.run(&["task", "More", "--project", "api", "--agent", "outsider"]);
    has(asked.refused(), "not among the `agents` of api");
    let attached = lab.run(&["attach", "outsider", "--task", "named", "--", "true"]);
    has(attached.refused(), "not among the `agents` of api");
}

#[test]
#[ignore = "needs a Docker engine"]
fn questions_answers_and_proposals_stay_in_their_project() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    let script = indoc! {"
        if grep -q '^## Answer' /tmp/briefing; then
            test -e half && echo whole >half
            agentlab propose 'Tidy up' 'It is a mess.'
        else
            echo half >half
            agentlab ask 'Which way?'
        fi
        exit
    "};
    lab.script("t", "project: api", script);
    lab.script("q", "project: api\nmode: answer", "cat code.txt");
    lab.up_once();
    has(text(&lab.json(&["show", "q"])["answer"]), "the code of api");
    lab.expect("t", "asking");

    lab.run(&["answer", "t", "Left."]).ok();
    lab.up_once();
    has(lab.run(&["review", "t"]).ok(), "+whole");
    lab.run(&["accept", "tidy-up", "--yes"]).ok();
    assert_eq!(lab.task("tidy-up")["project"], "api");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_fans_out_and_after_waits_until_the_other_project_has_the_work() {
    let lab = Lab::new();
    let api = lab.project("acme-api", "acme", "");
    lab.project("acme-web", "acme", "");
    lab.project("shop", "globex", "");
    let before = lab.head();
    let script = "#!script\ncat code.txt >copy";
    lab.run(&[
        "task",
        "Copy",
        "--project",
        "acme-*",
        "--project",
        "acme-api",
        "-m",
        script,
    ])
    .ok();
    assert_eq!(lab.git(&["rev-parse", "HEAD^"]).trim(), before);
    lab.script("next", "project: shop\nafter: copy-acme-api", "echo a >a");
    lab.up_once();
    has(
        lab.run(&["review", "copy-acme-api"]).ok(),
        "+the code of acme-api",
    );
    has(
        lab.run(&["review", "copy-acme-web"]).ok(),
        "+the code of acme-web",
    );
    assert_eq!(array(&lab.json(&["status"])["tasks"]).len(), 3);

    lab.approve(&["copy-acme-api"]);
    lab.up_once();
    has(lab.expect("next", "waiting"), "whose state is delivered");
    api.squash("copy-acme-api");
    lab.up_once();
    lab.expect("next", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_person_works_on_a_projects_task_by_hand() {
    let lab = Lab::new();
    lab.project("api", "acme", "");
    lab.script("t", "project: api", "false");
    lab.run(&[
        "attach",
        "script",
        "--task",
        "t",
        "--",
        "sh",
        "-c",
        "cat code.txt >by-hand",
    ])
    .ok();
    has(lab.run(&["review", "t"]).ok(), "+the code of api");
    let seen = lab.run(&[
        "attach",
        "script",
        "--project",
        "api",
        "--",
        "cat",
        "code.txt",
    ]);
    has(seen.ok(), "the code of api");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_schedule_in_a_project_may_find_nothing_to_do_and_starts_from_the_latest_head() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    lab.script(
        "t",
        "project: api\nschedule: daily\nattempt: 2",
        "test ! -e todo || rm todo",
    );
    lab.up_once();
    assert_eq!(lab.history("t"), ["script request: answered"]);

    api.commit("todo", "x\n");
    lab.run(&["retry", "t"]).ok();
    lab.up_once();
    assert_eq!(lab.json(&["review", "t"])["files"][0]["path"], "todo");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_in_a_project_survives_a_crash_at_each_step_of_its_collection() {
    for point in ["before import#1", "after import#1", "after branch move#1"] {
        let lab = Lab::new();
        lab.project("api", "acme", "");
        lab.script(
            "t",
            "project: api",
            "test -e once || echo kept >once; echo more >>log",
        );
        assert_eq!(lab.up_until_crash(point).code, None, "{point}");
        lab.up_once();
        has(lab.run(&["review", "t"]).ok(), "+kept");
        assert_eq!(
            lab.json(&["review", "t"])["files"][0]["additions"],
            2,
            "{point}"
        );
    }
}
