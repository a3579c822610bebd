//! One login serves every project, and nothing else of the CLI's goes from one to the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use indoc::formatdoc;
use serde_json::json;

use super::{Account, HOSTS, account_reply, is_inference, secrecy};
use crate::support::engine::tools_image;
use crate::support::lab::Daemon;
use crate::support::model::Model;
use crate::support::tls::Authority;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, has, lacks, wait_until};

/// Each token that the stand-in gives out has this in it, and then its number.
const TOKEN: &str = "made-up-number-";

struct Vendor {
    server: Model,
    authority: Authority,
    tokens: Arc<AtomicUsize>,
    /// It has the agent run a command that does not end.
    stalls: Arc<AtomicBool>,
}

impl Vendor {
    fn start() -> Self {
        let authority = Authority::vouching_for(&HOSTS.split_whitespace().collect::<Vec<_>>());
        let tokens = Arc::<AtomicUsize>::default();
        let stalls = Arc::<AtomicBool>::default();
        let counter = tokens.clone();
        let is_stalling = stalls.clone();
        let server = Model::at("127.0.0.1", Some(authority.clone()), move |request| {
            if is_inference(request) {
                let mut command = format!("cat code.txt; ({}) >out 2>&1", secrecy::LOOK);
                if is_stalling.load(Ordering::SeqCst) {
                    command = "touch half; sleep 900".into();
                }
                return wire::next(request, &[Turn::Shell(command), Turn::Say("Done.".into())]);
            }
            let reply = account_reply(request, &Account::default());
            if !request.path.ends_with("/token") {
                return reply;
            }
            let number = counter.fetch_add(1, Ordering::SeqCst) + 1;
            reply.replacing("made-up", &format!("{TOKEN}{number}"))
        });
        Self {
            server,
            authority,
            tokens,
            stalls,
        }
    }

    fn latest_token(&self) -> String {
        format!("{TOKEN}{}", self.tokens.load(Ordering::SeqCst))
    }
}

fn lab(agent: &str, vendor: &Vendor) -> Lab {
    let mut lab = Lab::empty().on_engine();
    lab.write(".devcontainer/ca.pem", &vendor.authority.pem);
    let dockerfile = format!("FROM {}\nCOPY ca.pem /ca.pem\n", tools_image());
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    let env = json!({"NODE_EXTRA_CA_CERTS": "/ca.pem", "SSL_CERT_FILE": "/ca.pem"});
    let definition = json!({"build": {"dockerfile": "Dockerfile"}, "containerEnv": env});
    lab.write(".devcontainer/devcontainer.json", &definition.to_string());
    let config = formatdoc! {"
        agents: {{{agent}: {{kind: {agent}, auth: login}}}}
        retry: {{wait: 1s}}
    "};
    lab = lab.set_up("", &config);
    lab.sh("git add .devcontainer; git commit -qm 'Trust the stand-in'");
    lab.project("api", "acme", "");
    lab.project("shop", "globex", "");
    // The CLI is downloaded before every host leads to the stand-in.
    lab.run(&["attach", agent, "--", "true"]).ok();
    let proxy = vendor.server.url.clone();
    lab.env.insert("HTTPS_PROXY".into(), proxy);
    lab
}

fn expire_token(lab: &Lab, agent: &str) {
    let expire = r#"sed -i --follow-symlinks -E 's/("(expiresAt|expiry_date)": ?)[0-9]+/\11000/'"#;
    let credential = secrecy::credential(agent);
    lab.exec(agent, &format!("{expire} {credential}")).ok();
}

fn kept_login(lab: &Lab, agent: &str) -> String {
    let credential = secrecy::credential(agent);
    lab.exec(agent, &format!("cat {credential}")).ok()
}

/// All that a workspace's home volume holds, with the names of its files.
fn home_of(lab: &Lab, agent: &str, project: &[&str]) -> String {
    let dump = "find /home/agent; find /home/agent -type f -exec cat {} +";
    let command = [&["attach", agent], project, &["--", "sh", "-c", dump]];
    lab.run(&command.concat()).ok()
}

pub fn serves_every_project(agent: &str, sign_in: fn(&mut Daemon)) {
    let vendor = Vendor::start();
    let lab = lab(agent, &vendor);
    let mut daemon = lab.up();
    lab.run(&["task", "First", "--project", "api"]).ok();
    wait_until("it asks for a login", || {
        let reason = lab.task("first")["reason"].to_string();
        reason.contains(&format!("run `agentlab login {agent}`"))
    });
    let mut terminal = lab.on_terminal(&format!("agentlab login {agent}"));
    sign_in(&mut terminal);
    has(terminal.wait(), &format!("{agent} is signed in."));
    lab.wait_for("first", "review");
    let review = lab.run(&["review", "first"]).ok();
    has(&review, "has looked");
    lacks(&review, TOKEN);

    // Codex reads a token's end from the token itself.
    if agent != "codex" {
        let earlier = vendor.latest_token();
        expire_token(&lab, agent);
        lab.run(&["task", "Renewed", "--project", "api"]).ok();
        lab.wait_for("renewed", "review");
        assert_ne!(vendor.latest_token(), earlier);
        has(kept_login(&lab, agent), &vendor.latest_token());
    }
    if agent == "claude" {
        daemon = a_token_renewed_before_a_crash_is_kept(&lab, &vendor, daemon);
    }

    let latest = vendor.latest_token();
    let calls_so_far = vendor.server.received().len();
    lab.run(&["task", "Second", "--project", "shop"]).ok();
    lab.wait_for("second", "review");
    let mut calls = vendor.server.received().split_off(calls_so_far);
    calls.retain(is_inference);
    has(calls.last().unwrap().text(), "the code of shop");
    for call in calls {
        has(&call.headers["authorization"], &latest);
        lacks(call.text(), "the code of api");
    }

    lacks(home_of(&lab, agent, &[]), "the code of");
    for project in ["api", "shop"] {
        let home = home_of(&lab, agent, &["--project", project]);
        lacks(&home, ".login");
        lacks(&home, TOKEN);
    }
    lacks(lab.everything_stored() + &daemon.log(), TOKEN);

    lab.run(&["login", agent, "--forget"]).ok();
    lab.run(&["task", "Third", "--project", "shop"]).ok();
    wait_until("it is signed out", || {
        let reason = lab.task("third")["reason"].to_string();
        reason.contains("is not signed in")
    });
}

fn a_token_renewed_before_a_crash_is_kept(lab: &Lab, vendor: &Vendor, daemon: Daemon) -> Daemon {
    let earlier = vendor.latest_token();
    expire_token(lab, "claude");
    vendor.stalls.store(true, Ordering::SeqCst);
    lab.run(&["task", "Crashed", "--project", "api"]).ok();
    lab.wait_for_log("crashed", "sleep 900");
    has(
        lab.run(&["login", "claude", "--forget"]).refused(),
        "is busy with crashed",
    );
    lab.sh(&format!("kill -KILL {}", daemon.pid()));
    daemon.wait_for_any_exit();
    let renewed = vendor.latest_token();
    assert_ne!(renewed, earlier);

    vendor.stalls.store(false, Ordering::SeqCst);
    let daemon = lab.up();
    lab.wait_for("crashed", "review");
    assert_eq!(vendor.latest_token(), renewed);
    has(kept_login(lab, "claude"), &renewed);
    daemon
}
