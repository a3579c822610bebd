//! Subscriptions: each real CLI signs in and works against a stand-in for its vendor.
//!
//! The stand-in is the daemon's own HTTPS proxy, on loopback, so the CLIs use their usual host
//! names and nothing is looked up or dialled.

mod projects;
mod secrecy;

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use indoc::formatdoc;
use serde_json::json;

use crate::support::lab::Daemon;
use crate::support::model::{Model, Reply, Request};
use crate::support::tls::Authority;
use crate::support::wire::{self, Turn};
use crate::support::{Lab, array, engine, has, lacks, wait_until};

const HOSTS: &str = "api.anthropic.com claude.ai platform.claude.com chatgpt.com auth.openai.com \
    oauth2.googleapis.com www.googleapis.com cloudcode-pa.googleapis.com";
const REFRESH_TOKEN: &str = "made-up-refresh-token";

// The headers in which Anthropic reports a subscription's limits.
const LIMIT_STATUS: &str = "anthropic-ratelimit-unified-status";
const LIMIT_WINDOW: &str = "anthropic-ratelimit-unified-representative-claim";
const LIMIT_RESET: &str = "anthropic-ratelimit-unified-reset";
const OVERAGE_STATUS: &str = "anthropic-ratelimit-unified-overage-status";

fn access_token() -> String {
    let account = json!({
        "chatgpt_plan_type": "pro",
        "chatgpt_account_id": "account",
        "chatgpt_user_id": "user",
    });
    let claims = json!({
        "email": "operator@example.com",
        "exp": 4_000_000_000_u64,
        "https://api.openai.com/auth": account,
    });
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
    /// If its limit is reached, the Unix time at which that ends.
    resets_at: Option<i64>,
    /// How it refuses every call to a model, if it does so for another cause.
    refusal: Option<fn(&str) -> Reply>,
    /// A new token is due for renewal at once.
    has_short_tokens: bool,
    is_on_overage: bool,
    /// It is a personal Google account, which Gemini CLI no longer serves.
    is_personal: bool,
    /// It is a Google Workspace account, which has no project unless the CLI names one.
    needs_project: bool,
    /// How many more calls are within the plan before overage begins.
    included_calls: usize,
}

fn vendor(request: &Request, agent: &str, account: &mut Account) -> Reply {
    if is_inference(request) {
        inference_reply(request, agent, account)
    } else {
        account_reply(request, account)
    }
}

fn limit_reply(request: &Request, resets_at: i64) -> Reply {
    let mut error = json!({"type": "usage_limit_reached", "resets_at": resets_at});
    if !request.path.contains("/responses") {
        error["code"] = json!(429);
        error["message"] = json!("Used up.");
        error["details"] =
            json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7200s"}]);
    }
    Reply::json(429, &json!({"error": error}))
        .header(LIMIT_STATUS, "rejected")
        .header(LIMIT_WINDOW, "five_hour")
        .header(LIMIT_RESET, resets_at)
}

fn no_credit_reply(agent: &str) -> Reply {
    if agent == "codex" {
        let cause = "workspace_owner_credits_depleted";
        return Reply::json(429, &json!({"error": {"type": "usage_limit_reached"}}))
            .header("x-codex-rate-limit-reached-type", cause);
    }
    let error =
        json!({"type": "invalid_request_error", "message": "Your credit balance is too low"});
    Reply::json(400, &json!({"type": "error", "error": error}))
}

fn overload_reply(agent: &str) -> Reply {
    if agent == "codex" {
        let response = json!({"error": {"code": "server_is_overloaded"}});
        return Reply::events([json!({"type": "response.failed", "response": response})]);
    }
    let error = json!({"type": "overloaded_error", "message": "Overloaded"});
    Reply::json(529, &json!({"type": "error", "error": error}))
}

fn inference_reply(request: &Request, agent: &str, account: &mut Account) -> Reply {
    if let Some(refusal) = account.refusal {
        return refusal(agent);
    }
    if let Some(resets_at) = account.resets_at {
        return limit_reply(request, resets_at);
    }
    if request.text().contains(&format!("# {}", secrecy::TITLE)) {
        return wire::next(request, &secrecy::turns(agent));
    }
    let more_work = Turn::Shell("echo more >>out".into());
    if account.included_calls > 0 {
        account.included_calls -= 1;
        return wire::reply(request, &more_work).header(LIMIT_STATUS, "allowed");
    }
    if account.is_on_overage {
        return wire::reply(request, &more_work)
            .header(LIMIT_STATUS, "rejected")
            .header(LIMIT_WINDOW, "five_hour")
            .header(OVERAGE_STATUS, "allowed");
    }
    // Only Gemini CLI renews a token from its memory, so only it can go on with short ones.
    if agent != "gemini" {
        account.has_short_tokens = false;
    }
    let turns = [
        Turn::Shell("curl -s http://127.0.0.2:1/ >out".into()),
        Turn::Say("Done.".into()),
    ];
    wire::next(request, &turns)
        .header(LIMIT_STATUS, "allowed")
        .header(OVERAGE_STATUS, "rejected")
}

/// Answers the routes for signing in and for describing the account.
fn account_reply(request: &Request, account: &Account) -> Reply {
    let body = match request.path.split('?').next().unwrap() {
        // Codex tries a websocket first.
        "/backend-api/codex/responses" => return Reply::json(426, &json!({})),
        "/api/accounts/deviceauth/usercode" => {
            json!({"device_auth_id": "device", "user_code": "ABCD-1234", "interval": "1"})
        }
        "/api/accounts/deviceauth/token" => {
            json!({"authorization_code": "code", "code_challenge": "c", "code_verifier": "v"})
        }
        "/v1/oauth/token" | "/oauth/token" | "/token" => {
            json!({
                "access_token": access_token(),
                "id_token": access_token(),
                "refresh_token": REFRESH_TOKEN,
                "token_type": "Bearer",
                "expires_in": if account.has_short_tokens {120} else {86_400},
                "scope": "user:inference user:profile",
            })
        }
        "/tokeninfo" => json!({"expires_in": 86_400, "scope": "all"}),
        "/v1internal:loadCodeAssist" if account.is_personal => {
            let message = "This client is no longer supported for Gemini Code Assist for \
                individuals.";
            let tier = json!({"reasonCode": "UNSUPPORTED_CLIENT", "reasonMessage": message});
            json!({"ineligibleTiers": [tier]})
        }
        "/v1internal:onboardUser" => json!({"done": true}),
        "/v1internal:loadCodeAssist" if account.needs_project => {
            json!({"currentTier": {"id": "standard-tier"}})
        }
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project"})
        }
        "/backend-api/wham/accounts/check" => {
            json!({
                "accounts": [{
                    "id": "account",
                    "workspace_backend_origin": "https://chatgpt.com",
                    "account_routing_override": "NO_CONSTRAINT",
                }],
            })
        }
        _ => return Reply::json(404, &json!({})),
    };
    Reply::json(200, &body)
}

/// The default dev container, trusting the stand-in's authority, with further variables.
fn devcontainer(variables: &[(&str, &str)]) -> String {
    let authority = "/home/agent/ca.pem";
    let mut env = json!({"NODE_EXTRA_CA_CERTS": authority, "SSL_CERT_FILE": authority});
    for &(name, value) in variables {
        env[name] = json!(value);
    }
    json!({"build": {"dockerfile": "Dockerfile"}, "containerEnv": env}).to_string()
}

/// A YAML string with a shell line that runs `look.sh` if it exists, and records what `who` found.
fn look_for_login(who: &str) -> String {
    format!(
        "'[ ! -e look.sh ] || sh look.sh 2>/dev/null \
         | tee -a /home/agent/.cache/by-{who} | sed \"s/^/{who} /\"'"
    )
}

fn signs_in_and_works(agent: &'static str, sign_in: fn(&mut Daemon)) {
    engine::warm_default_image();
    let authority = Authority::vouching_for(&HOSTS.split_whitespace().collect::<Vec<_>>());
    let account = Arc::new(Mutex::new(Account::default()));
    let vendors_account = account.clone();
    let server = Model::at("127.0.0.1", Some(authority.clone()), move |request| {
        vendor(request, agent, &mut vendors_account.lock().unwrap())
    });
    let mut lab = Lab::empty().on_engine();
    lab.env.insert("HTTPS_PROXY".into(), server.url.clone());
    lab.write(".devcontainer/devcontainer.json", &devcontainer(&[]));
    lab.write(
        ".devcontainer/Dockerfile",
        include_str!("../../devcontainer/Dockerfile"),
    );
    let config = formatdoc! {"
        agents: {{{agent}: {{kind: {agent}, auth: login}}}}
        workspace: {{setup: {setup}}}
        checks: {{look: {check}}}
        retry: {{wait: 1s}}
        budget: {{run: 2.5}}
        prices: {{'*': {{input: 0, output: 10000}}}}
        ",
        setup = look_for_login("setup"),
        check = look_for_login("check"),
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
        array(&lab.task("first")["denied"]).len(),
        1,
        "{:#}",
        lab.task("first")
    );
    let calls: Vec<Request> = server.received().into_iter().filter(is_inference).collect();
    for call in &calls {
        assert_eq!(
            call.headers["authorization"],
            format!("Bearer {}", access_token())
        );
    }
    let usage = lab.json(&["usage"])["total"].take();
    assert_eq!(usage["tokens"]["output"], json!(100 * calls.len()));
    assert_eq!(usage["cost_usd"], json!(null));

    a_resumed_session_counts_only_its_new_calls(&lab, &server);
    secrecy::the_agent_cannot_read_its_login(&lab, agent, &server);
    if agent != "codex" {
        an_expired_token_is_renewed(&lab, agent, &account);
    }
    if agent == "claude" {
        overage_is_charged_and_held_to_the_budget(&lab, &account);
    }

    if agent == "gemini" {
        a_google_account_that_is_refused_holds_the_agent(&lab, &account);
    } else {
        a_refusal_holds_the_agent_and_costs_no_attempt(&lab, &account);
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
        &devcontainer(&[("REBUILT", "yes")]),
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
    let status = lab.json(&["status"]);
    let resumes = status["agents"][0]["available_at"].as_str().unwrap();
    let resumes: jiff::Timestamp = resumes.parse().unwrap();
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

/// With a login, usage is what the CLI reports, and some report the whole session's.
fn a_resumed_session_counts_only_its_new_calls(lab: &Lab, server: &Model) {
    let runs = lab.history("first").len();
    lab.run(&["say", "first", "That is fine"]).ok();
    wait_until("it has run again", || {
        lab.history("first")
            .get(runs)
            .is_some_and(|run| run.ends_with("finished"))
    });
    assert_eq!(
        lab.json(&["show", "first"])["history"][runs]["end"]["resumed_run"],
        runs
    );
    let calls = server.received().into_iter().filter(is_inference).count();
    assert_eq!(
        lab.json(&["usage"])["total"]["tokens"]["output"],
        100 * calls
    );
}

fn a_refusal_holds_the_agent_and_costs_no_attempt(lab: &Lab, account: &Mutex<Account>) {
    let is_held_with = |words: &str| {
        let task = lab.task("refused");
        task["reason_code"] == "provider_limit" && task["reason"].to_string().contains(words)
    };
    account.lock().unwrap().refusal = Some(no_credit_reply);
    lab.run(&["task", "Refused"]).ok();
    wait_until("it has no credit", || is_held_with("is out of credit or"));
    account.lock().unwrap().refusal = Some(overload_reply);
    lab.run(&["resume"]).ok();
    wait_until("it is overloaded", || is_held_with("vendor is overloaded"));
    account.lock().unwrap().refusal = None;
    lab.run(&["resume"]).ok();
    lab.wait_for("refused", "review");
    assert_eq!(lab.history("refused").len(), 3);
}

fn a_google_account_that_is_refused_holds_the_agent(lab: &Lab, account: &Mutex<Account>) {
    let is_held_with = |words: &str| {
        let task = lab.task("refused");
        task["state"] == "waiting" && task["reason"].to_string().contains(words)
    };
    account.lock().unwrap().is_personal = true;
    lab.run(&["task", "Refused"]).ok();
    wait_until("it is not served", || is_held_with("no longer supported"));

    *account.lock().unwrap() = Account {
        needs_project: true,
        ..Account::default()
    };
    lab.run(&["resume"]).ok();
    wait_until("it has no project", || is_held_with("GOOGLE_CLOUD_PROJECT"));
    lab.reconfigure(
        "auth: login",
        "auth: login, env: {GOOGLE_CLOUD_PROJECT: ours}",
    );
    lab.run(&["resume"]).ok();
    lab.wait_for("refused", "review");
}

/// The token has expired when the CLI starts, and expires again in the middle of its run.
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

fn sign_in_to_claude(terminal: &mut Daemon) {
    terminal.wait_for_log("Paste");
    let log = terminal.log();
    let (_, query) = log.split_once("authorize?").unwrap();
    let state = query.split_whitespace().next().unwrap();
    terminal.enter(&format!("code#{state}"));
}

fn sign_in_to_codex(terminal: &mut Daemon) {
    terminal.wait_for_log("ABCD-1234");
}

fn sign_in_to_gemini(terminal: &mut Daemon) {
    terminal.wait_for_log("authorization code");
    terminal.enter("code");
    terminal.wait_for_log("Type your message");
    terminal.say("/quit");
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("claude", sign_in_to_claude);
}

#[test]
#[ignore = "needs a Docker engine"]
fn codex_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("codex", sign_in_to_codex);
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_signs_in_and_works_on_a_subscription() {
    signs_in_and_works("gemini", sign_in_to_gemini);
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_login_of_claude_serves_every_project() {
    projects::serves_every_project("claude", sign_in_to_claude);
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_login_of_codex_serves_every_project() {
    projects::serves_every_project("codex", sign_in_to_codex);
}

#[test]
#[ignore = "needs a Docker engine"]
fn one_login_of_gemini_serves_every_project() {
    projects::serves_every_project("gemini", sign_in_to_gemini);
}
