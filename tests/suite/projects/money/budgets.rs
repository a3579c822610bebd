//! The budgets of clients and projects.

use indoc::{formatdoc, indoc};

use super::{PAID_AGENT, costs_by, greeting_model, lab_with, set_client_budget, spending};
use crate::broker::CALL;
use crate::support::model::{Model, Reply};
use crate::support::servers::http;
use crate::support::{array, has, lacks, wait_until};

#[test]
#[ignore = "needs a Docker engine"]
fn a_clients_month_covers_its_projects_together_and_holds_nobody_elses_work() {
    let model = greeting_model();
    let config = indoc! {"
        agents: {paid: {SCRIPTED, provider: anthropic}, free: {SCRIPTED}}
        review: {queue: 4}
    "};
    let lab = lab_with(&model, config);
    lab.project("api", "acme", "");
    lab.project("web", "acme", "");
    lab.project("shop", "globex", "");
    set_client_budget(&lab, "acme", "month: 3");
    lab.script("first", "project: api", &spending(2));
    lab.up_once();
    lab.script("cut", "project: web", &spending(5));
    lab.up_once();

    assert_eq!(model.received().len(), 3);
    assert_eq!(lab.history("cut"), ["paid request: limited"]);
    has(
        lab.expect("cut", "waiting"),
        "client acme's monthly budget of $3.00 is spent; work resumes at",
    );
    assert_eq!(lab.task("cut")["reason_code"], "budget_spent");

    // With `first`, the last three fill the review queue only if `cut` takes no place in it.
    lab.script("held", "project: api", &spending(1));
    lab.script("costless", "project: api\nagent: free", "touch out");
    lab.script("other", "project: shop", &spending(1));
    lab.script("own", "", &spending(1));
    lab.up_once();
    for id in ["costless", "other", "own"] {
        lab.expect(id, "review");
    }
    has(
        lab.expect("held", "waiting"),
        "client acme's monthly budget",
    );
    assert_eq!(lab.task("held")["runs"], 0);
    assert!(lab.json(&["status"])["agents"][0]["reason"].is_null());

    lab.reconfigure("month: 3", "month: 30");
    lab.up_once();
    lab.expect("cut", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn runs_at_the_same_time_share_their_clients_budget() {
    let model = greeting_model();
    let lab = lab_with(
        &model,
        "agents: {paid: {SCRIPTED, provider: anthropic, parallel: 2}}",
    );
    lab.project("api", "acme", "");
    lab.project("web", "acme", "");
    set_client_budget(&lab, "acme", "day: 3");
    let waits = formatdoc! {"
        {}
        echo waiting
        until [ -e /tmp/go ]; do sleep 0.1; done
        call /v1/messages
        ",
        spending(1),
    };
    lab.script("slow", "project: api", &waits);
    let _daemon = lab.up();
    lab.wait_for_log("slow", "waiting");
    lab.script("quick", "project: web", &spending(2));
    lab.wait_for("quick", "review");

    lab.expect("slow", "running");
    lab.sh(&format!(
        "for id in $(docker ps -q --filter {}); do docker exec $id touch /tmp/go; done",
        lab.label()
    ));
    lab.wait_for("slow", "waiting");
    has(lab.expect("slow", "waiting"), "client acme's daily budget");
    assert_eq!(model.received().len(), 3);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_limit_on_a_run_or_a_task_names_whose_it_is() {
    let model = greeting_model();
    let lab = lab_with(&model, PAID_AGENT);
    lab.project("api", "acme", "budget: {run: 1},");
    lab.project("web", "acme", "");
    set_client_budget(&lab, "acme", "task: 2");
    lab.script("long-run", "project: api", &spending(4));
    lab.script("long-task", "project: web\nbudget: 9", &spending(4));
    lab.up_once();

    assert_eq!(model.received().len(), 3);
    has(
        lab.expect("long-run", "failed"),
        "project api's budget of $1.00 for a run is spent",
    );
    has(
        lab.expect("long-task", "waiting"),
        "client acme's budget of $2.00 for a task is spent; raise `clients.acme.budget.task`",
    );
    has(
        lab.task("long-task")["warnings"].to_string(),
        "above the config's $2.00, which holds; raise `clients.acme.budget.task`",
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn tasks_that_find_two_warm_workspaces_do_not_both_take_a_clients_last_run() {
    let model = greeting_model();
    let lab = lab_with(&model, "agents: {free: {SCRIPTED, parallel: 2}}");
    lab.project("api", "acme", "");
    lab.project("web", "acme", "");
    set_client_budget(&lab, "acme", "runs: 3");
    let _daemon = lab.up();
    let add_to_both = |title: &str| {
        lab.run(&["task", title, "--project", "*", "-m", "#!script\ntouch a"])
            .ok()
    };
    add_to_both("warm");
    lab.wait_for("warm-api", "review");
    lab.wait_for("warm-web", "review");
    add_to_both("last");
    lab.wait_for("last-api", "review");
    has(lab.expect("last-web", "waiting"), "its 3 runs");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_days_runs_are_counted_for_a_client_even_after_their_task_has_finished() {
    let model = greeting_model();
    let lab = lab_with(&model, "agents: {free: {SCRIPTED, parallel: 3}}");
    lab.project("api", "acme", "deliver: merge,");
    lab.project("shop", "globex", "");
    set_client_budget(&lab, "acme", "runs: 2");
    lab.script("landed", "project: api", "touch one");
    lab.up_once();
    lab.approve(&["landed"]);
    lab.up_once();
    lab.expect("landed", "done");

    lab.script("a", "project: api", "touch two");
    lab.script("b", "project: api", "touch three");
    lab.script("other", "project: shop", "touch four");
    lab.up_once();
    lab.expect("other", "review");
    let runs = |id: &str| lab.history(id).len();
    assert_eq!(runs("a") + runs("b"), 1);
    let held = if runs("a") == 0 { "a" } else { "b" };
    has(
        lab.expect(held, "waiting"),
        "client acme has had its 2 runs for the day",
    );
    assert_eq!(lab.task(held)["reason_code"], "daily_runs_used");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_second_opinion_waits_for_the_projects_budget_and_counts_against_it() {
    let model = greeting_model();
    let config = formatdoc! {r#"
        agents:
          paid: {{SCRIPTED, provider: anthropic}}
          critic:
            kind: command
            provider: anthropic
            command: [sh, -c, {:?}]
        review: {{by: critic}}
        "#,
        format!("{CALL}\ncall /v1/messages"),
    };
    let lab = lab_with(&model, &config);
    lab.project("api", "acme", "budget: {month: 1},");
    lab.script("work", "project: api", &spending(1));
    lab.up_once();
    lab.expect("work", "review");
    let opinions = || array(&lab.json(&["show", "work"])["opinions"]).len();
    assert_eq!(opinions(), 0);

    lab.reconfigure("month: 1", "month: 10");
    lab.up_once();
    assert_eq!(opinions(), 1);
    assert_eq!(costs_by(&lab, "project", &[]), [r#""api" 2.0"#]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_spent_budget_is_announced_and_measured_and_allows_no_call_by_hand() {
    let model = greeting_model();
    let channel = Model::start(|_| Reply::json(200, &serde_json::json!({})));
    let url = &channel.url;
    let config = format!("{PAID_AGENT}\nchannels: {{phone: {{kind: ntfy, url: '{url}/lab'}}}}");
    let lab = lab_with(&model, &config);
    lab.project("api", "acme", "budget: {day: 1},");
    lab.script("work", "project: api", &spending(1));
    let daemon = lab.up();
    lab.wait_for("work", "review");
    wait_until("the channel is told", || {
        let mut messages = channel.received().into_iter();
        messages.any(|message| {
            let body = message.body.to_string();
            body.contains("project api's daily budget of $1.00 is spent")
        })
    });

    let scraped = http("GET", &format!("{}/metrics", daemon.url()), &[], "").body + "\n";
    for line in [
        "agentlab_project_spend_today_dollars{project=\"api\"} 1\n",
        "agentlab_project_budget_day_dollars{project=\"api\"} 1\n",
        "agentlab_project_held{project=\"api\"} 1\n",
        "agentlab_client_spend_month_dollars{client=\"acme\"} 1\n",
        "agentlab_client_held{client=\"acme\"} 0\n",
        "agentlab_agent_available{agent=\"paid\"} 1\n",
    ] {
        has(&scraped, line);
    }
    lacks(&scraped, "agentlab_client_budget_month_dollars{");

    let script = format!("{CALL}\ncall /v1/messages");
    let attach = [
        "attach", "paid", "--task", "work", "--", "sh", "-c", &script,
    ];
    has(lab.run(&attach).stdout, "project api's daily budget");
    assert_eq!(model.received().len(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_cost_stays_with_the_client_that_it_was_for_without_the_meter_or_without_the_ledger() {
    let model = greeting_model();
    let lab = lab_with(&model, PAID_AGENT);
    lab.project("api", "acme", "deliver: merge,");
    lab.project("web", "acme", "");
    set_client_budget(&lab, "acme", "month: 2");
    lab.script("old", "project: api", &spending(2));
    lab.up_once();
    lab.approve(&["old"]);
    lab.up_once();
    lab.expect("old", "done");

    lab.reconfigure("deliver: merge, client: acme", "client: globex");
    lab.script("new", "project: api", &spending(1));
    lab.script("held", "project: web", &spending(1));
    lab.up_once();
    lab.expect("new", "review");
    has(
        lab.expect("held", "waiting"),
        "client acme's monthly budget",
    );
    let expected = [r#""acme" 2.0"#, r#""globex" 1.0"#];
    assert_eq!(costs_by(&lab, "client", &["--month"]), expected);

    let root = lab.git(&["rev-list", "--max-parents=0", "main"]);
    lab.git(&["clone", "--quiet", "--mirror", ".", "../clone"]);
    let in_clone = ["-C", "../clone", "--root", &root];
    assert_eq!(costs_by(&lab, "client", &in_clone), expected);

    lab.git(&["branch", "-D", "agentlab/ledger"]);
    assert_eq!(costs_by(&lab, "client", &[]), expected);
    has(
        lab.expect("held", "waiting"),
        "client acme's monthly budget",
    );
}
