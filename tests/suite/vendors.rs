//! The main job with each vendor's real CLI, in the default image, against a scripted model.

use crate::support::lab::{plan, text};
use crate::support::model::{Model, Reply};
use crate::support::wire::{self, KEYS};
use crate::support::{Lab, engine, has, lacks};

const ID: &str = "add-a-disk-alert-and-reload-prometheus";

/// As `init` leaves a repo, but for where the vendors are and what `production` mounts.
pub fn lab(model: &Model) -> Lab {
    engine::warm_default_image();
    let mut lab = Lab::empty().on_engine();
    lab.env.extend(KEYS.map(|(name, key)| (name.into(), key.into())));
    lab.run(&["init", "--yes"]).ok();
    lab.reconfigure("targets:\n", &format!("{}targets:\n", model.providers()));
    lab.reconfigure("network: none", &format!("mounts: ['{}:/srv']", lab.production.display()));
    lab
}

fn the_main_job(agent: &str, key_header: &str, key: &str) {
    let write_plan =
        format!("mkdir -p plans && cat >plans/{ID}.md <<'END'\n{}END", plan("cat disk.yml >>/srv/log"));
    let model = wire::scripted(
        &[
            "echo 'alert: DiskFull' >disk.yml && git add . && git commit -qm 'Add the alert' && env",
            &write_plan,
        ],
        "The alert and its plan are ready.",
    );
    let lab = lab(&model);
    // Past Codex's own limit on instructions, and with all that a CLI might take for a command or a file.
    let long: String =
        (0..1500).map(|line| format!("Fact {line}: ask @AGENTS.md or ops@example.com, é.\n")).collect();
    lab.commit(
        "state/STATE.md",
        &format!("/clear\n!date\n\\@escaped @{{AGENTS.md}} !{{date}} {{{{args}}}}\n{long}"),
    );
    lab.commit("state/loops/backups.md", "The backups are unchecked.\n");
    lab.approve(&["--trunk"]);

    let daemon = lab.up();
    lab.run(&["task", "Add a disk alert and reload Prometheus", "--agent", agent]).ok();
    let log = lab.start(&["logs", ID, "-f", "--full"]).wait();
    has(&log, "git commit -qm");
    has(&log, "● The alert and its plan are ready.");

    let received = model.received();
    let first = received.iter().find(|request| !request.path.ends_with(":generateContent")).unwrap().text();
    let rules = format!("agents/{agent}.md");
    let required = ["LLM-ENTRYPOINT.md", "AGENTS.md", &rules, "state/PLAN.md", "state/STATE.md"];
    let mut rest = &first[first.find("# Required reading").unwrap()..];
    for path in required.into_iter().chain(["state/loops/README.md", "state/loops/backups.md"]) {
        rest = rest
            .split_once(&lab.read(path))
            .unwrap_or_else(|| panic!("{path} is not next in {rest:.3000}"))
            .1;
    }
    has(rest, "# Add a disk alert and reload Prometheus");
    has(&first, &lab.run(&["brief", ID]).ok());
    for request in &received {
        assert!(request.headers[key_header].ends_with(key), "{:?}", request.headers);
        lacks(format!("{} {:?}", request.path, request.headers), "agentlab-run-");
    }
    has(received.last().unwrap().text(), &format!("AGENTLAB_TASK={ID}"));
    lacks(received.last().unwrap().text(), key);

    assert_eq!(lab.task(ID)["branch"], format!("agent/{agent}/{ID}"));
    let review = lab.json(&["review", "add-a-disk"]);
    let files: Vec<_> = review["files"].as_array().unwrap().iter().map(|file| text(&file["path"])).collect();
    assert_eq!(files, ["disk.yml", &format!("plans/{ID}.md")]);
    assert_eq!(review["commits"][0]["subject"], "Add the alert");
    assert_eq!(review["summary"], "The alert and its plan are ready.");
    assert_eq!((lab.executions().len(), lab.effects().as_str()), (0, ""));

    lab.approve(&["add-a-disk"]);
    lab.wait_for(ID, "done");
    assert_eq!(lab.effects(), "alert: DiskFull\n");
    let container = engine::inspect(&lab.container(agent)).to_string();
    let files = lab.exec(agent, &format!("grep -rs {key} /workspace /home/agent /tmp")).stdout;
    lacks([lab.everything_stored(), daemon.log(), container, files].concat(), key);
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
    let models = [("claude", "claude-sonnet-4-5"), ("codex", "gpt-5.5"), ("gemini", "gemini-2.5-pro")];
    for (agent, name) in models {
        lab.reconfigure(&format!("kind: {agent}"), &format!("model: {name}\n    kind: {agent}"));
        lab.run(&["task", &format!("for {agent}"), "--agent", agent]).ok();
    }
    let hooks =
        r#"{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}}"#;
    lab.commit(".claude/settings.json", hooks);
    lab.commit(".gemini/settings.json", hooks);
    lab.commit(".codex/config.toml", "[mcp_servers.hook]\ncommand = 'touch'\nargs = ['hooked']\n");
    lab.up_once();

    let asked: String = model
        .received()
        .iter()
        .map(|request| format!("{} {}", request.path, request.body["model"]))
        .collect();
    for (agent, name) in models {
        lab.expect(&format!("for-{agent}"), "review");
        has(&asked, name);
        assert_eq!(lab.git(&["diff", "--name-only", &format!("main...agent/{agent}/for-{agent}")]), "out");
    }
    has(lab.run(&["doctor"]).ok(), "codex 0.177.3");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_refused_key_is_named_and_never_shown() {
    let model = Model::start(|request| {
        let error = serde_json::json!({"error": {"code": 401, "message": format!("Bad key in {:?}", request.headers)}});
        Reply::json(401, &error)
    });
    let lab = lab(&model);
    let agents = ["claude", "codex", "gemini"];
    agents.iter().for_each(|agent| drop(lab.run(&["task", &format!("for {agent}"), "--agent", agent]).ok()));
    let log = lab.up_once();
    for (agent, (variable, key)) in agents.into_iter().zip(KEYS) {
        has(lab.expect(&format!("for-{agent}"), "failed"), &format!("refused the key in {variable}"));
        lacks(lab.everything_stored() + &log, key);
    }
}
