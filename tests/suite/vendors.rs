//! The main job with each vendor's real CLI, in the default image, against a scripted model.

mod assistant;
mod providers;
mod refusals;
mod resumptions;
mod sessions;
mod settings;

use indoc::formatdoc;
use serde_json::json;

use crate::support::lab::{plan_writer, text};
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, KEYS, Turn};
use crate::support::{Lab, array, engine, has, lacks};

pub const AGENTS: [&str; 3] = ["claude", "codex", "gemini"];
const ID: &str = "add-a-disk-alert-and-reload-prometheus";

/// A repo as `init` leaves it, except for the vendors' addresses and what `production` mounts.
pub fn lab(model: &Model) -> Lab {
    engine::warm_default_image();
    let lab = Lab::empty().on_engine().with_secrets(&KEYS);
    lab.run(&["init", "--yes"]).ok();
    lab.reconfigure("targets:\n", &format!("{}targets:\n", model.providers()));
    lab.reconfigure(
        "network: none",
        &format!("mounts: ['{}:/srv']", lab.production.display()),
    );
    lab
}

fn the_main_job(agent: &str, key_header: &str, key: &str) {
    let write_alert = "echo 'alert: DiskFull' >disk.yml && git add . \
        && git commit -qm 'Add the alert' && env";
    let write_plan = plan_writer(ID, "cat disk.yml >>/srv/log");
    let model = wire::scripted(
        &[write_alert, &write_plan],
        "The alert and its plan are ready.",
    );
    let lab = lab(&model);
    // This is over Codex's own limit on instructions, and has all that a CLI might take for a
    // command or a file.
    let long: String = (0..1500)
        .map(|line| format!("Fact {line}: ask @AGENTS.md or ops@example.com, é.\n"))
        .collect();
    lab.commit(
        "state/STATE.md",
        &formatdoc! {r"
            /clear
            !date
            \@escaped @{{AGENTS.md}} !{{date}} {{{{args}}}}
            {long}"},
    );
    lab.commit("state/loops/backups.md", "The backups are unchecked.\n");
    lab.approve(&["--trunk"]);

    let daemon = lab.up();
    let title = "Add a disk alert and reload Prometheus";
    lab.run(&["task", title, "--agent", agent]).ok();
    let log = lab.start(&["logs", ID, "-f", "--full"]).wait();
    has(&log, "git commit -qm");
    has(&log, "● The alert and its plan are ready.");

    let received = model.received();
    let first = received
        .iter()
        .find(|request| !request.path.ends_with(":generateContent"))
        .unwrap()
        .text();
    let rules = format!("agents/{agent}.md");
    let required = [
        "LLM-ENTRYPOINT.md",
        "AGENTS.md",
        &rules,
        "state/PLAN.md",
        "state/STATE.md",
        "state/loops/README.md",
        "state/loops/backups.md",
    ];
    let mut rest = &first[first.find("# Required reading").unwrap()..];
    for path in required {
        let Some((_, after)) = rest.split_once(&lab.read(path)) else {
            panic!("{path} is not next in {rest:.3000}");
        };
        rest = after;
    }
    has(rest, "# Add a disk alert and reload Prometheus");
    has(&first, &lab.run(&["brief", ID]).ok());
    for request in &received {
        assert!(
            request.headers[key_header].ends_with(key),
            "{:?}",
            request.headers
        );
        lacks(
            format!("{} {:?}", request.path, request.headers),
            "agentlab-run-",
        );
    }
    has(
        received.last().unwrap().text(),
        &format!("AGENTLAB_TASK={ID}"),
    );
    lacks(received.last().unwrap().text(), key);

    assert_eq!(lab.task(ID)["branch"], format!("agent/{agent}/{ID}"));
    let review = lab.json(&["review", "add-a-disk"]);
    let files: Vec<_> = array(&review["files"])
        .iter()
        .map(|file| text(&file["path"]))
        .collect();
    assert_eq!(
        files,
        [
            "disk.yml",
            &format!("handoffs/{ID}.md"),
            &format!("plans/{ID}.md")
        ]
    );
    assert_eq!(review["commits"][0]["subject"], "Add the alert");
    assert_eq!(review["summary"], "The alert and its plan are ready.");
    assert_eq!(review["reach"], json!([]), "the CLI calls nobody else");
    assert_eq!(lab.executions().len(), 0);
    assert_eq!(lab.effects().as_str(), "");

    let usage = lab.json(&["usage"])["total"].take();
    let calls = received.len();
    assert_eq!(&usage["requests"], calls, "{usage}");
    assert_eq!(usage["unpriced_requests"], 0, "{usage}");
    assert_eq!(usage["tokens"]["input"], 600 * calls);
    assert_eq!(usage["tokens"]["cached_input"], 400 * calls);
    assert_eq!(usage["tokens"]["output"], 100 * calls);

    lab.approve(&["add-a-disk"]);
    lab.wait_for(ID, "done");
    assert_eq!(lab.effects(), "alert: DiskFull\n");
    let container = engine::inspect(&lab.container(agent)).to_string();
    let files = lab
        .exec(
            agent,
            &format!("grep -rs {key} /workspace /home/agent /tmp"),
        )
        .stdout;
    lacks(
        [lab.everything_stored(), daemon.log(), container, files].concat(),
        key,
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_does_the_main_job() {
    the_main_job("claude", "x-api-key", KEYS[0].1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn codex_does_the_main_job() {
    the_main_job("codex", "authorization", KEYS[1].1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn gemini_does_the_main_job() {
    the_main_job("gemini", "x-goog-api-key", KEYS[2].1);
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_takes_the_configured_model_and_ignores_the_repos_own_settings() {
    let model = wire::scripted(&["echo done >out"], "Done.");
    let lab = lab(&model);
    let models = [
        ("claude", "claude-sonnet-4-5"),
        ("codex", "gpt-5.5"),
        ("gemini", "gemini-2.5-pro"),
    ];
    for (agent, name) in models {
        lab.reconfigure(
            &format!("kind: {agent}"),
            &format!("model: {name}\n    kind: {agent}"),
        );
        lab.run(&["task", &format!("for {agent}"), "--agent", agent])
            .ok();
    }
    let hook = json!({"type": "command", "command": "touch hooked"});
    let settings = json!({"hooks": {"SessionStart": [{"hooks": [hook]}]}}).to_string();
    lab.commit(".claude/settings.json", &settings);
    lab.commit(".gemini/settings.json", &settings);
    lab.commit(
        ".codex/config.toml",
        "[mcp_servers.hook]\ncommand = 'touch'\nargs = ['hooked']\n",
    );
    lab.up_once();

    let asked: String = model
        .received()
        .iter()
        .map(|request| format!("{} {}", request.path, request.body["model"]))
        .collect();
    for (agent, name) in models {
        lab.expect(&format!("for-{agent}"), "review");
        has(&asked, name);
        assert_eq!(lab.changed(&format!("for-{agent}")), "out");
    }
    has(lab.run(&["doctor"]).ok(), "codex 0.177.3");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_refused_key_is_named_and_never_shown() {
    let model = Model::start(|request| {
        let error =
            json!({"error": {"code": 401, "message": format!("Bad key in {:?}", request.headers)}});
        Reply::json(401, &error)
    });
    let lab = lab(&model);
    give_each_a_task(&lab);
    let log = lab.up_once();
    for (agent, (variable, key)) in AGENTS.into_iter().zip(KEYS) {
        has(
            lab.expect(&format!("for-{agent}"), "waiting"),
            &format!("refused the key in {variable}"),
        );
        lacks(lab.everything_stored() + &log, key);
    }
}

pub fn give_each_a_task(lab: &Lab) {
    for agent in AGENTS.iter() {
        lab.run(&["task", &format!("for {agent}"), "--agent", agent])
            .ok();
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn claude_hits_its_limit_halfway_and_codex_finishes() {
    let half = |name: &str| {
        Turn::Shell(format!(
            "touch {name} && git add . && git commit -qm 'The {name} half'"
        ))
    };
    let model = Model::start(move |request| {
        let is_codex = request.path == "/v1/responses";
        if is_codex {
            return wire::next(request, &[half("second"), Turn::Say("Finished.".into())]);
        }
        if wire::turns_taken(request) == 0 {
            return wire::reply(request, &half("first"));
        }
        let error = json!({"type": "rate_limit_error", "message": "Limit"});
        Reply::json(429, &json!({"type": "error", "error": error})).header("retry-after", 18_000)
    });
    let lab = lab(&model);
    lab.run(&["task", "Both halves"]).ok();
    lab.up_once();

    lab.expect("both-halves", "review");
    assert_eq!(
        lab.history("both"),
        ["claude request: limited", "codex resumption: finished"]
    );
    let commits = lab.git(&[
        "log",
        "--reverse",
        "--format=%an: %s",
        "main..agent/codex/both-halves",
        "--",
        ":!handoffs",
    ]);
    assert_eq!(
        commits,
        "claude (agent): The first half\ncodex (agent): The second half"
    );
    assert_eq!(lab.git(&["branch", "--list", "agent/claude/*"]), "");
    let received = model.received();
    let calls_by_claude = received
        .iter()
        .filter(|request| request.path.starts_with("/v1/messages"));
    assert_eq!(calls_by_claude.count(), 2);
    let briefing = received.last().unwrap().text();
    has(
        &briefing,
        "Run 1 by claude ended as limited: anthropic's usage limit is reached (Limit)",
    );
    has(&briefing, "- The first half");
    has(
        lab.run(&["show", "both"]).ok(),
        "claude could not work (anthropic's usage limit is reached (Limit); work resumes at",
    );
    assert!(lab.json(&["status"])["agents"][0]["available_at"].is_string());
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_budget_ends_each_cli_at_its_first_refusal_and_keeps_its_work() {
    let model = Model::start(|request| {
        wire::reply(
            request,
            &Turn::Shell(format!("echo {} >>out", wire::turns_taken(request))),
        )
    });
    let lab = lab(&model);
    // Each reply is 100 tokens out, and so a dollar.
    lab.reconfigure(
        "targets:\n",
        "prices: {'*': {input: 0, output: 10000}}\ntargets:\n",
    );
    lab.reconfigure("run: 10", "run: 2.5");
    give_each_a_task(&lab);
    lab.up_once();
    for agent in AGENTS {
        let id = format!("for-{agent}");
        has(
            lab.expect(&id, "failed"),
            "the run's budget of $2.50 is spent",
        );
        assert_eq!(lab.task(&id)["cost_usd"], json!(3.0));
        assert_eq!(lab.history(&id).len(), 1);
        has(lab.on_branch(&id, "out"), "0\n1");
        // The CLI was not left to work through its own retries.
        lacks(lab.run(&["logs", &id]).ok().to_lowercase(), "2/3");
    }
    assert_eq!(model.received().len(), 9);
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_can_ask_and_propose_over_mcp() {
    let model = Model::start(|request| {
        if request.text().contains("Make it teal.") {
            // The answer resumes the session, which has had the two calls below.
            let turn = match wire::turns_taken(request) {
                2 => Turn::Shell("echo teal >colour".into()),
                _ => Turn::Say("It is teal.".into()),
            };
            return wire::reply(request, &turn);
        }
        // The start of the route differs for each CLI, so each proposes another title.
        let title = format!("Tidy after {}", &request.path[..6]);
        let proposal = json!({"title": title, "description": "It is untidy."});
        let turns = [
            Turn::Tool("agentlab", "propose_task", proposal),
            Turn::Tool("agentlab", "ask", json!({"question": "Which colour?"})),
            Turn::Say("I have asked.".into()),
        ];
        wire::next(request, &turns)
    });
    let lab = lab(&model);
    give_each_a_task(&lab);
    lab.up_once();
    for agent in AGENTS {
        has(
            lab.expect(&format!("for-{agent}"), "asking"),
            "Which colour?",
        );
        lab.run(&["answer", &format!("for-{agent}"), "Make it teal."])
            .ok();
    }
    assert_eq!(array(&lab.json(&["status"])["proposals"]).len(), 3);
    lab.up_once();
    for agent in AGENTS.iter() {
        assert_eq!(lab.on_branch(&format!("for-{agent}"), "colour"), "teal");
    }
}

/// Gives all three agents these lines of settings.
pub fn with_settings(lab: &Lab, settings: &str, top_level: &str) {
    let config = lab.read(".agentlab/config.yaml").replace(
        "    kind: ",
        &format!("    {}\n    kind: ", settings.replace('\n', "\n    ")),
    );
    lab.commit(".agentlab/config.yaml", &format!("{config}{top_level}\n"));
    lab.approve(&["--trunk"]);
}

/// The text of the last request that each CLI made.
pub fn last_requests(model: &Model) -> [String; 3] {
    let received = model.received();
    ["/v1/messages", "/responses", ":streamGenerateContent"].map(|route| {
        received
            .iter()
            .rfind(|request| request.path.contains(route))
            .unwrap()
            .text()
    })
}
