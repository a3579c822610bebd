//! `agentlab report`: the page for a client.

use indoc::formatdoc;

use super::{PAID_AGENT, greeting_model, lab_with, spending};
use crate::support::lab::text;
use crate::support::{Lab, has, lacks};

/// A script that changes a file, with these words for the client and others for the next agent.
fn work(file: &str, message: &str) -> String {
    formatdoc! {r#"
        echo changed >>{file}
        notes="$AGENTLAB_OUTPUT/agentlab"
        mkdir -p "$notes"
        echo '{message}' >"$notes/message.md"
        echo 'An internal remark.' >"$notes/handoff.md"
    "#}
}

/// More of a script, which writes a plan that deploys the project.
fn deploy(project: &str) -> String {
    formatdoc! {r#"
        printf '%s\n' --- 'target: production' 'project: {project}' --- '```sh' true '```' \
            >"$notes/plan.md"
    "#}
}

fn report(lab: &Lab, client: &str) -> String {
    lab.run(&["report", "--client", client, "--month"]).ok()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_report_has_the_signed_words_and_nothing_of_another_client_in_the_same_approval() {
    let model = greeting_model();
    let lab = lab_with(&model, &format!("{PAID_AGENT}\nPRODUCTION"));
    let api = lab.project("api", "acme", "deliver: merge,");
    let shop = lab.project("shop", "globex", "deliver: merge,");
    let message = "Invoices **round** half up. <script>alert(1)</script>";
    let rounding = spending(1) + &work("a", message) + &deploy("api");
    lab.script("rounding", "project: api", &rounding);
    let merger = spending(2) + &work("b", "Prepares the merger.") + &deploy("shop");
    lab.script("merger", "project: shop", &merger);
    let export = work("c", "Adds an export.");
    lab.script("export", "project: api\nafter: merger", &export);
    lab.up_once();
    has(report(&lab, "acme"), "No change was approved");

    let branch = lab.task("merger")["branch"].take();
    lab.git(&["merge", "--quiet", "--no-ff", "--no-edit", text(&branch)]);
    let shared_approval = lab.approve(&["rounding"]);
    has(lab.git(&["log", "-1"]), "Lands: shop");
    lab.up_once();
    let deployed = api.git("rev-parse origin/trunk");
    lab.approve(&["export"]);
    lab.up_once();
    lab.sh("sed -i 's/Invoices/Unsigned/' .agentlab/deliveries/rounding.md; git commit -qam Edit");

    let page = report(&lab, "acme");
    for part in [
        "Changes to api",
        "<h3>Task rounding</h3>",
        "Invoices <strong>round</strong> half up. &lt;script&gt;",
        "Adds an export.",
        "by operator@localhost",
        "<dt>Changes merged</dt><dd>2</dd>",
        "<dt>Deployments</dt><dd>1</dd>",
        "<td>production</td><td>Task rounding",
        &format!("api at <code>{}</code>", &deployed[..10]),
    ] {
        has(&page, part);
    }
    let others_commit = shop.git("rev-parse origin/trunk");
    for part in [
        "globex",
        "shop",
        "merger",
        &others_commit[..10],
        &shared_approval[..10],
        "internal remark",
        "Unsigned",
        "$",
        "<script",
        "<link",
        "src=",
    ] {
        lacks(&page, part);
    }

    let with_costs = lab.run(&["report", "--client", "acme", "--costs"]).ok();
    has(
        &with_costs,
        r#"<td>Total</td><td class="amount">$1.00</td>"#,
    );
    lacks(&with_costs, "shop");
    let earlier = lab.run(&["report", "--client", "acme", "--month", "2024-02"]);
    let earlier = earlier.ok();
    has(&earlier, "February 2024");
    lacks(&earlier, "rounding");

    // The work stays with the client that it was signed for, although that has no project left.
    lab.reconfigure("client: acme", "client: globex");
    has(report(&lab, "acme"), "Adds an export.");
    let others_page = report(&lab, "globex");
    has(&others_page, "Prepares the merger.");
    lacks(&others_page, "rounding");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_is_part_of_its_change_and_a_commit_that_was_never_pushed_is_left_out() {
    let lab = Lab::new();
    let api = lab.project("api", "acme", "");
    let web = lab.project("web", "acme", "deliver: merge,");
    lab.script("revised", "project: api", &work("a", "The first try."));
    lab.script("overtaken", "project: web", &work("b", "A new footer."));
    lab.up_once();
    lab.approve(&["revised"]);
    lab.approve(&["overtaken"]);
    has(
        report(&lab, "acme"),
        r#"<span class="state">Approved</span>"#,
    );
    web.commit("hotfix", "x\n");
    lab.up_once();

    let ran = lab.run(&["report", "--client", "acme"]);
    has(&ran.stdout, "Awaiting your review");
    lacks(&ran.stdout, "A new footer.");
    has(&ran.stderr, "of overtaken, which was not pushed");

    lab.approve(&["overtaken"]);
    lab.script("revised", "project: api", &work("a", "The second try."));
    lab.up_once();
    lab.approve(&["revised"]);
    lab.up_once();
    api.squash("revised");
    lab.up_once();
    lab.expect("revised", "done");

    let ran = lab.run(&["report", "--client", "acme"]);
    has(&ran.stderr, "of overtaken, which was replaced");
    let page = ran.stdout;
    assert_eq!(page.matches("A new footer.").count(), 1);
    assert_eq!(page.matches("Task revised").count(), 1);
    for part in ["The first try.", "The second try.", "Revision approved"] {
        has(&page, part);
    }
    has(&page, "<dt>Changes merged</dt><dd>2</dd>");
}

#[test]
#[ignore = "needs a Docker engine"]
fn only_what_succeeded_on_the_clients_own_target_counts_as_deployed() {
    let lab = Lab::with(
        "agents: {script: {SCRIPTED}}
targets: {acme-mail: {client: acme}, globex-mail: {client: globex}, office: {}}",
    );
    for (name, target, code) in [
        ("a-for-acme-and-globex", "acme-mail", "true"),
        ("b", "globex-mail", "true"),
        ("c", "office", "true"),
        ("d-broken", "acme-mail", "false"),
    ] {
        let plan = format!("---\ntarget: {target}\n---\n```sh\n{code}\n```\n");
        lab.commit(&format!("plans/{name}.md"), &plan);
    }
    lab.approve(&["--trunk"]);
    lab.up_once();

    let ran = lab.run(&["report", "--client", "acme"]);
    has(&ran.stdout, "<dt>Deployments</dt><dd>1</dd>");
    has(&ran.stdout, "<td>acme-mail</td>");
    lacks(&ran.stdout, "globex");
    lacks(&ran.stdout, "office");
    has(&ran.stderr, "plans/d-broken.md, whose state is failed");
}
