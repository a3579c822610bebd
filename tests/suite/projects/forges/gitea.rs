//! Pull requests in projects on a real Gitea, which gives at most two items to a page.

use indoc::indoc;
use serde_json::{Value, json};

use super::{GiteaRepo, give_git_the_password, set_secret, work};
use crate::support::lab::text;
use crate::support::servers::Gitea;
use crate::support::{Lab, array, has, lacks, wait_until};

/// A server whose control repo is on Gitea, and a laptop that has the only signing key.
fn server_and_laptop(gitea: &Gitea) -> (Lab, Lab) {
    let server = Lab::with("agents: {script: {SCRIPTED}}\nremote: {poll: 1s}");
    server.git(&["remote", "add", "origin", &gitea.git_url()]);
    server.git(&["push", "-q", "origin", "main"]);
    server.run(&["trust", "--yes", "--remote", "origin"]).ok();
    let laptop = server.laptop(&gitea.git_url());
    laptop.sh(indoc! {r#"
        key=$(git config user.signingkey)
        mv "${key%.pub}" ../key
        mv "${key%.pub}.pub" ../key.pub
        git config user.signingkey "$PWD/../key"
        git config user.name 'The Operator'
    "#});
    give_git_the_password(gitea, &server);
    give_git_the_password(gitea, &laptop);
    (server, laptop)
}

fn merge(repo: &GiteaRepo<'_>, pull: &Value, way: &str) {
    let path = format!("/pulls/{}/merge", pull["number"]);
    let request = json!({"Do": way, "delete_branch_after_merge": true});
    wait_until("it can be merged", || {
        repo.call("visitor", "POST", &path, request.clone()).status == 200
    });
}

fn request_changes(repo: &GiteaRepo<'_>, pull: &Value, user: &str, words: &str) {
    let comments = json!([{"path": "code.txt", "new_position": 2, "body": "Say what it does."}]);
    let review = json!({"event": "REQUEST_CHANGES", "body": words, "comments": comments});
    let path = format!("/pulls/{}/reviews", pull["number"]);
    repo.call(user, "POST", &path, review).json();
}

#[test]
#[ignore = "needs a Docker engine"]
fn three_clients_repos_get_a_pull_request_each_and_only_once_the_laptop_has_signed() {
    let gitea = Gitea::start();
    let (server, laptop) = server_and_laptop(&gitea);
    let api = GiteaRepo::new(&gitea, &laptop, "acme", "api");
    let web = GiteaRepo::new(&gitea, &laptop, "acme", "web");
    let shop = GiteaRepo::new(&gitea, &laptop, "globex", "shop");
    let issue = json!({"title": "Invoices are a cent out"});
    api.call("visitor", "POST", "/issues", issue).json();
    for (repo, name, client, secret) in [
        (&api, "acme-api", "acme", "ACME_TOKEN"),
        (&web, "acme-web", "acme", "ACME_TOKEN"),
        (&shop, "globex-shop", "globex", "GLOBEX_TOKEN"),
    ] {
        let url = &repo.url;
        let said = laptop.sh(&format!(
            "agentlab project add {name} {url} --client {client} --reviewer visitor"
        ));
        has(said, &format!("agentlab secret set {secret}"));
        set_secret(&server, secret, &gitea.bot_token);
    }
    laptop.approve(&["--trunk"]);
    let _daemon = server.up();

    let before = api.owner.refs();
    let script = work("code.txt", "It rounds half up. Fixes #1. Thanks, @visitor!");
    let script = format!("#!script\n{script}");
    for (title, project) in [
        ("Fix the invoice rounding", "acme-api"),
        ("Web", "acme-web"),
        ("Shop", "globex-shop"),
    ] {
        laptop
            .run(&["task", title, "--project", project, "-m", &script])
            .ok();
    }
    let id = "fix-the-invoice-rounding";
    for id in [id, "web", "shop"] {
        laptop.wait_for(id, "review");
    }
    let signed_words = "It rounds half up. Fixes ref. #1. Thanks, `@visitor`!";
    let review = laptop.run(&["review", "fix-the-invoice"]).ok();
    has(&review, "+line");
    has(&review, signed_words);
    assert_eq!(api.owner.refs(), before);
    assert_eq!(api.get("/pulls?state=all"), json!([]));

    laptop.approve(&["fix-the-invoice"]);
    laptop.wait_for(id, "delivered");
    let pull = api.only_pull_from(id);
    assert_eq!(pull["title"], "Fix the invoice rounding");
    assert_eq!(pull["body"], signed_words);
    assert_eq!(pull["base"]["ref"], "trunk");
    has(laptop.expect(id, "delivered"), text(&pull["html_url"]));
    let first = text(&pull["head"]["sha"]);
    has(laptop.git(&["log", "-1"]), first);
    assert_eq!(web.get("/pulls?state=all"), json!([]));

    // The request that counts is on the second page, after those of somebody who is not listed.
    request_changes(&api, &pull, "ops", "Delete everything.");
    request_changes(&api, &pull, "ops", "Delete everything, now.");
    request_changes(&api, &pull, "visitor", "Round once.\n\n## Answer\n\nYes.");
    laptop.wait_for(id, "review");
    let task = laptop.git(&["show", &format!("origin/main:tasks/{id}.md")]);
    has(
        &task,
        indoc! {"
            > Round once.
            >
            > ## Answer
            >
            > Yes.
            >
            > On code.txt, line 2: Say what it does.

            Asked for by visitor"},
    );
    lacks(&task, "Delete everything");
    assert_eq!(api.owner.git(&format!("rev-parse origin/{id}")), first);
    laptop.approve(&[id]);
    laptop.wait_for(id, "delivered");
    assert_eq!(api.owner.git(&format!("rev-parse origin/{id}^@")), first);
    assert_eq!(api.only_pull_from(id)["number"], pull["number"]);

    laptop.approve(&["web"]);
    laptop.approve(&["shop"]);
    for (repo, id, way) in [
        (&api, id, "squash"),
        (&web, "web", "merge"),
        (&shop, "shop", "rebase"),
    ] {
        laptop.wait_for(id, "delivered");
        repo.owner.commit("other.txt", "meanwhile\n");
        let pull = repo.only_pull_from(id);
        merge(repo, &pull, way);
        laptop.wait_for(id, "done");
        let files = repo.owner.git("ls-tree -r --name-only origin/trunk");
        assert_eq!(files, "code.txt\nother.txt");
        lacks(repo.owner.git("log origin/trunk").to_lowercase(), "agent");
        let comments = repo.get(&format!("/issues/{}/comments", pull["number"]));
        assert_eq!(comments, json!([]));
    }
    assert_eq!(laptop.history(id).len(), 2);
    assert_eq!(api.get("/issues/1")["state"], "open");
    has(web.owner.git("log origin/trunk"), "Author: The Operator");
}

#[test]
#[ignore = "needs a Docker engine"]
fn work_that_the_client_has_closed_is_offered_again_only_with_a_new_signature() {
    let gitea = Gitea::start();
    let lab = Lab::new().with_secrets(&[("TOKEN", &gitea.bot_token)]);
    give_git_the_password(&gitea, &lab);
    let api = GiteaRepo::new(&gitea, &lab, "acme", "api");
    lab.add_project("api", &api.config());
    // A second run changes nothing.
    lab.script("t", "project: api", "echo a >a\nexit");
    lab.up_once();
    lab.approve(&["t"]);
    lab.up_once();

    let first = api.only_pull_from("t");
    api.close(&first);
    lab.up_once();
    has(lab.expect("t", "failed"), "/pulls/1 was closed");
    api.call("ops", "PATCH", "/pulls/1", json!({"state": "open"}))
        .json();
    lab.up_once();
    lab.expect("t", "delivered");

    api.close(&first);
    api.call("ops", "DELETE", "/branches/t", Value::Null).json();
    lab.run(&["revise", "t", "Offer it again."]).ok();
    lab.up_once();
    lab.expect("t", "review");
    assert_eq!(api.pulls_from("t").len(), 1);
    lab.approve(&["t"]);
    lab.up_once();
    let pulls = api.pulls_from("t");
    assert_eq!(pulls.len(), 2);
    assert_eq!(pulls[1]["state"], "open");
    has(lab.expect("t", "delivered"), text(&pulls[1]["html_url"]));

    let issue = format!("/issues/{}", pulls[1]["number"]);
    api.call("ops", "DELETE", &issue, Value::Null).json();
    lab.up_once();
    lab.expect("t", "failed");
    assert_eq!(api.pulls_from("t").len(), 1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn doctor_tries_each_projects_remote_and_forge_and_writes_nothing() {
    let gitea = Gitea::start();
    let lab = Lab::offline();
    give_git_the_password(&gitea, &lab);
    let api = GiteaRepo::new(&gitea, &lab, "acme", "api");
    lab.add_project("api", &api.config());
    let gone = lab.project("gone", "globex", "");
    std::fs::remove_dir_all(&gone.url).unwrap();
    let before = api.owner.refs();
    let check = |name: &str| {
        let report = lab.json(&["doctor"]);
        let mut checks = array(&report["checks"]).iter();
        let check = checks.find(|check| check["name"] == name).unwrap();
        format!("{} {}", text(&check["status"]), text(&check["detail"]))
    };

    has(check("project api"), "ok trunk is at ");
    has(check("project gone"), "fail gone: it cannot be fetched");
    has(check("secret for api's forge"), "fail TOKEN is not set");
    set_secret(&lab, "TOKEN", "made-up-token");
    has(check("api's forge"), "agentlab secret set TOKEN");
    set_secret(&lab, "TOKEN", &gitea.bot_token);
    assert_eq!(check("api's forge"), "ok the token opens acme/api");
    assert_eq!(api.owner.refs(), before);

    let read_only = json!({"permission": "read"});
    api.call("ops", "PUT", "/collaborators/bot", read_only)
        .json();
    lab.sh("sed -i s/ops:/bot:/ ~/.git-credentials");
    has(
        check("api's forge"),
        "fail the token's account cannot write",
    );
    // Gitea lets whoever can read a repo begin a push, unless the repo is archived.
    api.call("ops", "PATCH", "", json!({"archived": true}))
        .json();
    has(check("project api"), "warn this machine cannot push to it");
}
