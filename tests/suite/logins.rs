//! Subscriptions: each real CLI signs in and works against a stand-in for its vendor.
//!
//! The stand-in is the daemon's own HTTPS proxy, on loopback, so the CLIs use their usual host
//! names and nothing is looked up or dialled.

mod secrecy;

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use indoc::formatdoc;
use serde_json::json;

use crate::support::model::{Model, Reply, Request};
use crate::support::tls::Authority;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, engine, has, lacks};

const HOSTS: &str = "api.anthropic.com claude.ai platform.claude.com chatgpt.com auth.openai.com \
    oauth2.googleapis.com www.googleapis.com cloudcode-pa.googleapis.com";
const REFRESH_TOKEN: &str = "made-up-refresh-token";

fn access_token() -> String {
    let account = json!({"chatgpt_plan_type": "pro", "chatgpt_account_id": "account", "chatgpt_user_id": "user"});
    let claims = json!({"email": "operator@example.com", "exp": 4_000_000_000_u64, "https://api.openai.com/auth": account});
    format!(
        "e30.{}.made-up",
        BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())
    )
}

fn is_inference(request: &Request) -> bool {
    request.method == "POST"
        && ["/v1/messages", "/responses", "enerateContent"]
            .iter()
            .any(|route| request.path.contains(route))
}

/// How the stand-in behaves at present.
#[derive(Default)]
struct Account {
    /// Its limit is reached, until this second.
    resets_at: Option<i64>,
    /// A new token is due for renewal at once.
    has_short_tokens: bool,
    is_on_overage: bool,
    /// So many more calls are within the plan before overage begins.
    included_calls: usize,
}

fn vendor(request: &Request, agent: &str, account: &mut Account) -> Reply {
    let ok = |body| Reply::json(200, &body);
    match (request.path.split('?').next().unwrap(), account.resets_at) {
        (_, Some(at)) if is_inference(request) => {
            let details = [
                json!({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7200s"}),
            ];
            let error = json!({"type": "usage_limit_reached", "code": 429, "message": "Used up.", "resets_at": at, "details": details});
            let error = if request.path.contains("/responses") {
                json!({"type": error["type"], "resets_at": at})
            } else {
                error
            };
            Reply::json(429, &json!({"error": error}))
                .header("anthropic-ratelimit-unified-status", "rejected")
                .header(
                    "anthropic-ratelimit-unified-representative-claim",
                    "five_hour",
                )
                .header("anthropic-ratelimit-unified-reset", at)
        }
        _ if is_inference(request) && request.text().contains(&format!("# {}", secrecy::TITLE)) => {
            wire::next(request, &secrecy::turns(agent))
        }
        _ if is_inference(request) && account.included_calls > 0 => {
            account.included_calls -= 1;
            wire::reply(request, &Turn::Shell("echo more >>out".into()))
                .header("anthropic-ratelimit-unified-status", "allowed")
        }
        _ if is_inference(request) && account.is_on_overage => {
            wire::reply(request, &Turn::Shell("echo more >>out".into()))
                .header("anthropic-ratelimit-unified-status", "rejected")
                .header(
                    "anthropic-ratelimit-unified-representative-claim",
                    "five_hour",
                )
                .header("anthropic-ratelimit-unified-overage-status", "allowed")
        }
        _ if is_inference(request) => {
            // Gemini CLI renews a token from its memory, so it can go on with short ones.
            account.has_short_tokens &= agent == "gemini";
            let turns = [
                Turn::Shell("curl -s http://127.0.0.2:1/ >out".into()),
                Turn::Say("Done.".into()),
            ];
            wire::next(request, &turns)
                .header("anthropic-ratelimit-unified-status", "allowed")
                .header("anthropic-ratelimit-unified-overage-status", "rejected")
        }
        // Codex tries a websocket first.
        ("/backend-api/codex/responses", _) => Reply::json(426, &json!({})),
        ("/api/accounts/deviceauth/usercode", _) => {
            ok(json!({"device_auth_id": "device", "user_code": "ABCD-1234", "interval": "1"}))
        }
        ("/api/accounts/deviceauth/token", _) => {
            ok(json!({"authorization_code": "code", "code_challenge": "c", "code_verifier": "v"}))
        }
        ("/v1/oauth/token" | "/oauth/token" | "/token", _) => ok(json!({
            "access_token": access_token(), "id_token": access_token(), "refresh_token": REFRESH_TOKEN, "token_type": "Bearer",
            "expires_in": if account.has_short_tokens { 120 } else { 86_400 }, "scope": "user:inference user:profile",
        })),
        ("/tokeninfo", _) => ok(json!({"expires_in": 86_400, "scope": "all"})),
        ("/v1internal:loadCodeAssist", _) => ok(
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project"}),
        ),
        ("/backend-api/wham/accounts/check", _) => ok(json!({"accounts": [
            {"id": "account", "workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"},
        ]})),
        _ => Reply::json(404, &json!({})),
    }
}

fn signs_in_and_works(agent: &'static str, sign_in: fn(&mut crate::support::lab::Daemon)) {
    engine::warm_default_image();
    let authority = Authority::vouching_for(&HOSTS.split_whitespace().collect::<Vec<_>>());
    let account = Arc::new(Mutex::new(Account::default()));
    let vendors_account = account.clone();
    let server = Model::at("127.0.0.1", Some(authority.clone()), move |request| {
        vendor(request, agent, &mut vendors_account.lock().unwrap())
    });
    let mut lab = Lab::empty().on_engine();
    lab.env.insert("HTTPS_PROXY".into(), server.url.clone());
    let trust =
        json!({"NODE_EXTRA_CA_CERTS": "/home/agent/ca.pem", "SSL_CERT_FILE": "/home/agent/ca.pem"});
    let devcontainer = |more: &str| {
        format!(
            "{{\"build\": {{\"dockerfile\": \"Dockerfile\"}}, \"containerEnv\": {}}}",
            trust.to_string().replacen('{', &format!("{{{more}"), 1)
        )
    };
    lab.write(".devcontainer/devcontainer.json", &devcontainer(""));
    lab.write(
        ".devcontainer/Dockerfile",
        include_str!("../../devcontainer/Dockerfile"),
    );
    let look = |who: &str| {
        format!(
            "'[ ! -e look.sh ] || sh look.sh 2>/dev/null \
             | tee -a /home/agent/.cache/by-{who} | sed \"s/^/{who} /\"'"
        )
    };
    let config = formatdoc! {"
        agents: {{{agent}: {{kind: {agent}, auth: login}}}}
        workspace: {{setup: {look_2}}}
        checks: {{look: {look_2_2}}}
        retry: {{wait: 1s}}
        budget: {{run: 2.5}}
        prices: {{'*': {{input: 0, output: 10000}}}}
        ",
        look_2 = look("setup"),
        look_2_2 = look("check"),
    };
    let lab = lab.set_up("", &config);
    lab.type_in(
        &["attach", agent, "--", "sh", "-c", "cat >~/ca.pem"],
        &authority.pem,
    )
    .ok();

    let daemon = lab.up();
    lab.run(&["task", "First"]).ok();
    lab.wait_for("first", "waiting");
    has(
        lab.expect("first", "waiting"),
        &format!("run `agentlab login {agent}`"),
    );
    has(lab.run(&["doctor"]).stdout, "it is not signed in");
    let mut terminal = lab.on_terminal(&format!("agentlab login {agent}"));
    sign_in(&mut terminal);
    has(terminal.wait(), &format!("{agent} is signed in."));
    lab.wait_for("first", "review");

    has(lab.on_branch("first", "out"), "127.0.0.2:1 is denied");
    assert_eq!(
        lab.task("first")["denied"].as_array().unwrap().len(),
        1,
        "{:#}",
        lab.task("first")
    );
    let calls: Vec<Request> = server.received().into_iter().filter(is_inference).collect();
    assert!(
        calls
            .iter()
            .all(|call| call.headers["authorization"] == format!("Bearer {}", access_token()))
    );
    let usage = lab.json(&["usage"])["total"].take();
    assert_eq!(usage["tokens"]["output"], json!(100 * calls.len()));
    assert_eq!(usage["cost_usd"], json!(null));

    secrecy::the_agent_cannot_read_its_login(&lab, agent, &server);
    if agent != "codex" {
        an_expired_token_is_renewed(&lab, agent, &account);
    }
    if agent == "claude" {
        overage_is_charged_and_held_to_the_budget(&lab, &account);
    }

    // The login outlasts its container, and a setting that a task left beside it does not.
    let folder = format!("~/.login/.{agent}");
    lab.exec(
        agent,
        &format!("touch {folder}/litter.md; mkdir {folder}/../.agents"),
    )
    .ok();
    lab.commit(
        ".devcontainer/devcontainer.json",
        &devcontainer("\"REBUILT\": \"yes\", "),
    );
    lab.approve(&["--trunk"]);
    let reset = jiff::Timestamp::now().as_second() + 7200;
    account.lock().unwrap().resets_at = Some(reset);
    lab.run(&["task", "Second"]).ok();
    lab.wait_for("second", "waiting");
    has(
        lab.expect("second", "waiting"),
        "subscription has reached its limit",
    );
    let resumes: jiff::Timestamp = lab.json(&["status"])["agents"][0]["available_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        (reset..reset + 900).contains(&resumes.as_second()),
        "{resumes}"
    );
    lab.exec(
        agent,
        &format!("test $REBUILT && test ! -e {folder}/litter.md -a ! -e {folder}/../.agents"),
    )
    .ok();
    lacks(lab.everything_stored() + &daemon.log(), REFRESH_TOKEN);

    lab.run(&["doctor", "--containment"]).ok();
    lab.run(&["login", agent, "--forget"]).ok();
    has(lab.run(&["doctor"]).stdout, "it is not signed in");
}

/// As the CLI starts, and again in the middle of its run.
fn an_expired_token_is_renewed(lab: &Lab, agent: &str, account: &Mutex<Account>) {
    account.lock().unwrap().has_short_tokens = true;
    let expire = r#"sed -i --follow-symlinks -E 's/("(expiresAt|expiry_date)": ?)[0-9]+/\11000/'"#;
    lab.exec(agent, &format!("{expire} {}", secrecy::credential(agent)))
        .ok();
    lab.run(&["task", "Renewed"]).ok();
    lab.wait_for("renewed", "review");
    match agent {
        "claude" => assert_eq!(
            lab.history("renewed"),
            ["claude request: failed", "claude retry: finished"]
        ),
        _ => assert_eq!(lab.history("renewed"), ["gemini request: finished"]),
    }
    account.lock().unwrap().has_short_tokens = false;
}

fn overage_is_charged_and_held_to_the_budget(lab: &Lab, account: &Mutex<Account>) {
    account.lock().unwrap().is_on_overage = true;
    lab.run(&["task", "Charged"]).ok();
    lab.wait_for("charged", "failed");
    has(
        lab.expect("charged", "failed"),
        "the run's budget of $2.50 is spent",
    );
    assert!(lab.task("charged")["cost_usd"].as_f64().unwrap() >= 2.5);

    // The included calls cost nothing, so this run gets that many more for the same budget.
    account.lock().unwrap().included_calls = 8;
    lab.run(&["task", "Crossing"]).ok();
    lab.wait_for("crossing", "failed");
    let calls = |id| lab.on_branch(id, "out").lines().count();
    // The last command races with the stop, so either count may be one short.
    assert!(
        calls("crossing") >= calls("charged") + 7,
        "{} and {}",
        calls("crossing"),
        calls("charged")
    );
    account.lock().unwrap().is_on_overage = false;
}

#[test]
#[ignore = "needs a Docker engine"]
fn without_landlock_nothing_is_started_beside_a_login() {
    let folder = tempfile::tempdir().unwrap();
    let no_landlock = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
        {"names": ["landlock_create_ruleset"], "action": "SCMP_ACT_ERRNO"},
    ]});
    let profile = folder.path().join("seccomp.json");
    std::fs::write(&profile, no_landlock.to_string()).unwrap();
    let profile = format!("--security-opt=seccomp={}", profile.display());
    let guest = format!(
        "--volume={}:/guest:ro",
        env!("CARGO_BIN_EXE_agentlab-guest")
    );
    for mode in [
        &["confine"][..],
        &["with-login", "/home/agent/.login/.claude/.credentials.json"],
    ] {
        let container = [
            "run",
            "--rm",
            "--network=none",
            &profile,
            &guest,
            engine::tools_image(),
            "/guest",
        ];
        let ran = engine::docker(&[&container, mode, &["echo", "started"]].concat());
        assert_eq!(ran.stdout, "");
        has(ran.stderr, "the container has no Landlock");
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("claude", |terminal| {
        terminal.wait_for_log("Paste");
        let log = terminal.log();
        let state = log
            .split_once("authorize?")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        terminal.enter(&format!("code#{state}"));
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn codex_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("codex", |terminal| terminal.wait_for_log("ABCD-1234"));
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("gemini", |terminal| {
        terminal.wait_for_log("authorization code");
        terminal.enter("code");
        terminal.wait_for_log("Type your message");
        terminal.say("/quit");
    });
}
