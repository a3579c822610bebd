//! What `project add` makes of a URL, and what `doctor` and the config say of a forge.

use super::stand_in::{Kind, StandIn, TOKENS};
use crate::support::{Lab, has, lacks};

const CONFIG: &str = ".agentlab/config.yaml";

#[test]
fn project_add_asks_the_host_what_it_is_and_sends_no_secret_to_a_second_forge() {
    let lab = Lab::offline();
    let github = StandIn::start(Kind::GitHub, "");
    let gitlab = StandIn::start(Kind::GitLab, "");
    let add = |name: &str, forge: &StandIn, repo: &str, options: &str| {
        let url = &forge.server.url;
        lab.sh(&format!(
            "agentlab project add {name} {url}/{repo}.git --no-fetch {options}"
        ))
    };
    let expect_forge = |kind: &str, forge: &StandIn, repo: &str, secret: &str| {
        let url = &forge.server.url;
        let keys = format!(r#"kind: {kind}, url: "{url}", repo: "{repo}", secret: {secret}}}"#);
        has(lab.read(CONFIG), &keys);
    };

    let said = add("a", &github, "acme/api", "--client acme");
    has(said, "agentlab secret set ACME_TOKEN\n");
    expect_forge("github", &github, "acme/api", "ACME_TOKEN");
    add("b", &github, "acme/web", "--client acme");
    expect_forge("github", &github, "acme/web", "ACME_TOKEN");
    add("c", &github, "globex/shop", "--client globex");
    expect_forge("github", &github, "globex/shop", "GLOBEX_TOKEN");

    let said = add("d", &gitlab, "acme/back-end/api", "--client acme");
    has(&said, "the scope api");
    has(&said, "agentlab secret set ACME_TOKEN_2\n");
    expect_forge("gitlab", &gitlab, "acme/back-end/api", "ACME_TOKEN_2");

    let said = add("e", &gitlab, "initech/site", "--deliver merge");
    lacks(said, "secret set");
    lacks(lab.read(CONFIG), r#"repo: "initech/site""#);
}

#[test]
fn doctor_tries_the_token_on_github_and_on_gitlab() {
    for kind in [Kind::GitHub, Kind::GitLab] {
        let lab = Lab::offline().with_secrets(&[("TOKEN", TOKENS[0])]);
        let forge = StandIn::start(kind, "");
        lab.project("api", "acme", &format!("{},", forge.config()));
        has(lab.run(&["doctor"]).stdout, "the token opens acme/");
        lab.reconfigure("repo: acme/", "repo: renamed/");
        has(
            lab.run(&["doctor"]).stdout,
            "check `forge.url` and `forge.repo`",
        );
    }
}

#[test]
fn gitlab_is_refused_as_the_control_repos_own_forge() {
    let lab = Lab::offline();
    let forge = "forge: {kind: gitlab, repo: ops/control, secret: TOKEN}\n";
    lab.commit(CONFIG, &(lab.read(CONFIG) + forge));
    let refusal = lab.type_in(&["approve", "--trunk"], "y\n").refused();
    has(refusal, "only a project's forge can be `gitlab`");
}
