//! The vendors' real CLIs, in images that do not have them.

use indoc::formatdoc;

use crate::support::model::Model;
use crate::support::wire::{self, KEYS};
use crate::support::{Lab, array, engine, has, lacks};

fn lab_in(image: &str, model: &Model, config: &str) -> Lab {
    engine::warm_default_image();
    let lab = Lab::empty().on_engine().with_secrets(&KEYS);
    lab.set_up(image, &(model.providers() + config))
}

/// The folders of the kits that an agent's workspace mounts, all of which must be read-only.
fn kits_of(lab: &Lab, agent: &str) -> Vec<String> {
    let container = engine::inspect(&lab.container(agent));
    let mut kits = Vec::new();
    for mount in array(&container["Mounts"]) {
        let folder = mount["Destination"].as_str().unwrap();
        if let Some(name) = folder.strip_prefix("/opt/agentlab/") {
            assert_eq!(mount["RW"], false, "{folder}");
            kits.push(name.to_owned());
        }
    }
    kits.sort();
    kits
}

#[test]
#[ignore = "needs a Docker engine"]
fn each_cli_works_under_its_guard_in_a_musl_image_with_no_git_bash_or_node() {
    let work = "echo needle >hay && rg needle . >/tmp/found; mv /tmp/found found; \
        command -v node >node; git add . && git commit -qm 'Find it'";
    let model = wire::scripted(&[work, "touch unguarded"], "Done.");
    let config = formatdoc! {"
        agents:
          claude: {{kind: claude}}
          codex: {{kind: codex}}
          gemini: {{kind: gemini}}
          plain: {{kind: command, command: 'echo hello >out'}}
        guards: {{deny: [touch unguarded]}}
    "};
    let lab = lab_in(engine::musl_image(), &model, &config);
    for agent in ["claude", "codex", "gemini", "plain"] {
        let title = format!("by-{agent}");
        lab.run(&["task", &title, "--agent", agent]).ok();
    }
    lab.up_once();

    for agent in ["claude", "codex", "gemini"] {
        let id = format!("by-{agent}");
        lab.expect(&id, "review");
        has(lab.on_branch(&id, "found"), "hay:needle");
        assert_eq!(lab.on_branch(&id, "node"), "");
        lacks(lab.changed(&id), "unguarded");
        assert_eq!(kits_of(&lab, agent), [agent, "tools"]);
    }
    assert_eq!(lab.on_branch("by-plain", "out"), "hello");
    assert_eq!(kits_of(&lab, "plain"), ["tools"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_images_own_cli_runs_only_if_the_config_says_so_and_its_other_tools_stay_unless_too_old() {
    engine::warm_default_image();
    let lab = Lab::empty().on_engine();
    let dockerfile = formatdoc! {r#"
        FROM {tools}
        ENV PATH=/own:$PATH
        RUN mkdir /own && cd /own \
         && for name in gemini node rg; do printf '#!/bin/sh\necho own\n' >$name; done \
         && printf '#!/bin/sh\necho git version 1.8.3.1\n' >git && chmod +x * \
         && mkdir /shells && cp gemini /shells && echo 'PATH=/shells:$PATH' >>/etc/profile
        "#,
        tools = engine::tools_image(),
    };
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    let definition = r#"{"build": {"dockerfile": "Dockerfile"}}"#;
    lab.write(".devcontainer/devcontainer.json", definition);
    let lab = lab.set_up("", "agents: {gemini: {kind: gemini}}\nclis: {}");
    let output_of = |line: &str| lab.run(&["attach", "gemini", "--", "sh", "-c", line]).ok();

    let output = output_of("gemini --version; node; rg; git version");
    let lines: Vec<&str> = output.lines().collect();
    has(lines[0], "0.");
    assert_eq!(lines[1..3], ["own", "own"]);
    has(lines[3], "git version 2.");

    lab.reconfigure("clis: {}", "clis: {gemini: image}");
    assert_eq!(output_of("gemini"), "own");
    assert_eq!(kits_of(&lab, "gemini"), ["tools"]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_agent_that_runs_no_vendors_cli_gets_no_kit() {
    let lab = Lab::with("agents: {script: {SCRIPTED}, idle: {kind: codex}}");
    lab.run(&["attach", "script", "--", "true"]).ok();
    assert_eq!(kits_of(&lab, "script"), [""; 0]);
}

#[test]
#[ignore = "needs a Docker engine"]
fn an_image_that_lacks_its_own_cli_holds_the_agent_and_fails_no_task() {
    let lab = Lab::with("agents: {claude: {kind: claude}}\nclis: {claude: image}");
    let lab = lab.with_secrets(&crate::support::wire::KEYS);
    lab.commit("tasks/a.md", "Do it.\n");
    lab.up_once();
    has(lab.expect("a", "waiting"), "add it to the image");
}
