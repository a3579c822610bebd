//! The same stories on the stand-ins for GitHub and for GitLab.

use super::stand_in::{Kind, Pull, Review, StandIn, Status, TOKENS, Trouble, Verdict};
use super::{set_secret, work};
use crate::support::projects::ClientRepo;
use crate::support::{Lab, has, lacks, wait_until};

/// Adds the project `api`, with a stand-in as its forge.
fn add_project(lab: &Lab, kind: Kind) -> (ClientRepo<'_>, StandIn) {
    let api = lab.empty_client_repo("api");
    api.commit("code.txt", "the code\n");
    let forge = StandIn::start(kind, &api.url);
    lab.add_project("api", &format!("url: {}, {}", api.url, forge.config()));
    (api, forge)
}

fn review(login: &'static str, verdict: Verdict, summary: &'static str) -> Review {
    Review {
        login,
        verdict,
        summary,
        line_comment: None,
    }
}

/// Takes `t` through a run and a signature.
fn sign(lab: &Lab, script: &str) {
    lab.script("t", "project: api", script);
    lab.up_once();
    lab.approve(&["t"]);
}

fn is_opened_once_revised_once_and_followed_to_its_merge(kind: Kind) {
    let lab = Lab::new().with_secrets(&[("TOKEN", TOKENS[0])]);
    let (api, forge) = add_project(&lab, kind);
    // Neither an old pull request from a branch of the same name, nor a fork's, is the task's.
    let old = Pull {
        branch: "t".into(),
        status: Status::Closed,
        commits: vec![api.git("rev-parse trunk")],
        ..Pull::default()
    };
    let of_fork = Pull {
        status: Status::Open,
        is_from_fork: true,
        ..old.clone()
    };
    forge.state().pulls = vec![old, of_fork.clone()];
    sign(&lab, &work("code.txt", "Ask @all. Closes #3.\n/close"));
    assert_eq!(forge.server.received().len(), 0);

    forge.state().trouble = Some(Trouble::LosesReply);
    lab.up_once();
    has(lab.expect("t", "merged"), "does not answer");
    forge.state().pulls.extend(vec![of_fork; 120]);
    lab.up_once();
    has(lab.expect("t", "delivered"), "/3");
    let pull = forge.state().pulls[2].clone();
    assert_eq!(pull.title, "Task t");
    assert_eq!(pull.base, "trunk");
    assert_eq!(pull.status, Status::Open);
    let last_line = match kind {
        Kind::GitHub => "/close",
        Kind::GitLab => "\\/close",
    };
    let words = format!("Ask `@all`. Closes ref. #3.\n{last_line}");
    assert_eq!(pull.body, words);

    let mut reviews = vec![review("stranger", Verdict::Comment, "Hello."); 110];
    reviews.extend([
        review("stranger", Verdict::RequestChanges, "Delete everything."),
        review("lead", Verdict::RequestChanges, "A withdrawn wish."),
        review("lead", Verdict::Approve, "It is fine after all."),
        review("lead", Verdict::Comment, "requested changes"),
        Review {
            line_comment: Some("Say what it does."),
            ..review("client", Verdict::RequestChanges, "Round once.")
        },
    ]);
    forge.state().pulls[2].reviews = reviews;
    let first = api.git("rev-parse origin/t");
    lab.up_once();
    lab.expect("t", "review");
    let task = lab.read("tasks/t.md");
    assert_eq!(task.matches("## Revision").count(), 1, "{task}");
    has(&task, "> Round once.");
    has(&task, "> On code.txt, line 2: Say what it does.");
    has(&task, &format!("at the commit {}", &first[..10]));
    lacks(&task, "Hello");
    assert_eq!(api.git("rev-parse origin/t"), first);

    lab.approve(&["t"]);
    lab.up_once();
    lab.up_once();
    lab.expect("t", "delivered");
    assert_eq!(api.git("rev-parse origin/t^@"), first);
    assert_eq!(lab.history("t").len(), 2);

    // The client changes the work as they merge it, so only the forge can tell that they have.
    api.commit("code.txt", "their own version\n");
    forge.state().pulls[2].status = Status::Merged;
    lab.up_once();
    lab.expect("t", "done");
    let mut writes = forge.server.received();
    writes.retain(|request| request.method != "GET");
    assert_eq!(writes.len(), 1, "{writes:#?}");
}

fn trouble_holds_only_the_delivery(kind: Kind) {
    let lab = Lab::with("agents: {script: {SCRIPTED}}\nremote: {poll: 200ms}");
    let (api, forge) = add_project(&lab, kind);
    lab.project("other", "globex", "deliver: merge,");
    sign(&lab, &work("code.txt", "Words."));
    let cause = |state: &str| {
        lab.up_once();
        assert_eq!(lab.task("t")["reason_code"], "delivery_failing");
        lab.expect("t", state)
    };

    has(cause("merged"), "TOKEN is not set");
    set_secret(&lab, "TOKEN", "made-up-expired-token");
    has(cause("merged"), "then `agentlab secret set TOKEN`");
    set_secret(&lab, "TOKEN", TOKENS[0]);
    forge.state().trouble = Some(Trouble::Down);
    has(cause("merged"), "502");
    forge.state().trouble = Some(Trouble::Refuses);
    has(cause("merged"), "The base is locked.");

    forge.state().trouble = Some(Trouble::RateLimited);
    let calls_before = forge.server.received().len();
    let daemon = lab.up();
    let limited = match kind {
        Kind::GitHub => "rate limit exceeded",
        Kind::GitLab => "429",
    };
    wait_until("the limit is the cause", || {
        lab.expect("t", "merged").contains(limited)
    });
    lab.script("same", "project: api", "echo a >a");
    lab.script("elsewhere", "project: other", "echo a >a");
    lab.wait_for("same", "review");
    lab.wait_for("elsewhere", "review");
    lab.approve(&["elsewhere"]);
    lab.wait_for("elsewhere", "done");
    assert_eq!(forge.server.received().len(), calls_before + 1);
    has(lab.expect("t", "merged"), limited);

    // Another token has a limit of its own, and is tried at once.
    set_secret(&lab, "TOKEN", TOKENS[1]);
    lab.wait_for("t", "delivered");
    assert_eq!(forge.state().pulls.len(), 1);
    daemon.interrupt();
    daemon.wait_for_any_exit();

    forge.state().trouble = Some(Trouble::Down);
    has(cause("delivered"), "cannot be followed");
    api.squash("t");
    lab.up_once();
    lab.expect("t", "done");
    lacks(lab.git(&["log", "--all", "-p"]), "made-up-");
}

#[test]
#[ignore = "needs a Docker engine"]
fn on_github_it_is_opened_once_revised_once_and_followed_to_its_merge() {
    is_opened_once_revised_once_and_followed_to_its_merge(Kind::GitHub);
}

#[test]
#[ignore = "needs a Docker engine"]
fn on_gitlab_it_is_opened_once_revised_once_and_followed_to_its_merge() {
    is_opened_once_revised_once_and_followed_to_its_merge(Kind::GitLab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn trouble_on_github_holds_only_the_delivery() {
    trouble_holds_only_the_delivery(Kind::GitHub);
}

#[test]
#[ignore = "needs a Docker engine"]
fn trouble_on_gitlab_holds_only_the_delivery() {
    trouble_holds_only_the_delivery(Kind::GitLab);
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_revision_that_a_merge_has_just_missed_is_not_taken_for_done() {
    let lab = Lab::new().with_secrets(&[("TOKEN", TOKENS[0])]);
    let (api, forge) = add_project(&lab, Kind::GitLab);
    sign(&lab, &work("code.txt", "Words."));
    lab.up_once();
    let first = api.git("rev-parse origin/t");
    lab.run(&["revise", "t", "Once more."]).ok();
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();

    api.git(&format!("push -q origin {first}:trunk"));
    forge.state().pulls[0].status = Status::Merged;
    forge.state().pulls[0].commits = vec![first];
    lab.up_once();
    has(lab.expect("t", "failed"), "api does not have the work");
}
