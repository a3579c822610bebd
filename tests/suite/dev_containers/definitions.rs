//! Where a definition may be, and what `check` says of it.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{AGENTS, DEFINITION, run_task, set_up};
use crate::support::{Lab, engine, has, lacks};

fn without_a_definition(lab: Lab) -> Lab {
    let lab = lab.set_up("", AGENTS);
    lab.git(&["rm", "-r", "--quiet", ".devcontainer"]);
    lab.git(&["commit", "--quiet", "--message", "Remove the default"]);
    lab
}

#[test]
fn check_refuses_a_definition_that_cannot_work_with_its_key_line_and_fix() {
    let lab = Lab::empty().set_up("", AGENTS);
    for (member, message) in [
        (
            r#""dockerFile": "../Dockerfile.dev""#,
            "`dockerFile` names Dockerfile.dev, but the commit has no such file; commit it",
        ),
        (
            r#""build": {"context": "../.."}"#,
            "`build.context` leads out of the repo; name a folder",
        ),
        (
            r#""image": "${localEnv:BASE}""#,
            "`image` needs a variable from the host's environment, which is never read; give a",
        ),
        (
            r#""image": "a", "features": {"./lint": {}}"#,
            r#"`features["./lint"]` is not a feature; commit devcontainer-feature.json and"#,
        ),
        (
            r#""dockerComposeFile": "compose.yaml", "service": "app""#,
            "`dockerComposeFile` names .devcontainer/compose.yaml, but the commit has no such file",
        ),
    ] {
        lab.commit(DEFINITION, &format!("{{\n  // Ours\n  {member}\n}}\n"));
        let checked = lab.run(&["check"]);
        assert_eq!(checked.code, Some(1), "{member}");
        has(&checked.stdout, &format!("{DEFINITION}:3"));
        has(&checked.stdout, message);
    }
}

#[test]
fn check_warns_of_what_would_run_on_the_host_or_weaken_the_workspace() {
    let lab = Lab::empty().set_up("", AGENTS);
    lab.commit(".devcontainer/docker/install.sh", "true\n");
    lab.commit(
        ".devcontainer/docker/devcontainer-feature.json",
        r#"{"id": "docker", "privileged": true}"#,
    );
    let definition = indoc! {r#"
        {
          "image": "a",
          "initializeCommand": "touch ran",
          "mounts": ["source=/srv,target=/srv,type=bind"],
          "features": {"./docker": {}},
          "forwardPorts": [3000]
        }
    "#};
    lab.commit(DEFINITION, definition);
    let said = lab.run(&["check"]).ok();
    has(
        &said,
        "`initializeCommand` is ignored, because nothing in a",
    );
    has(&said, "`mounts` is ignored, because it could weaken");
    has(&said, ".devcontainer/docker/devcontainer-feature.json:1");
    has(&said, "`privileged` is ignored");
    lacks(&said, "forwardPorts");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_definition_is_found_in_each_of_its_places_and_only_an_approved_one_is_used() {
    let lab = without_a_definition(Lab::empty().on_engine());
    let image = engine::tools_image();
    for name in ["api", "web"] {
        let definition =
            format!(r#"{{"image": "{image}", "containerEnv": {{"WHICH": "{name}"}}}}"#);
        lab.commit(
            &format!(".devcontainer/{name}/devcontainer.json"),
            &definition,
        );
    }
    has(
        lab.run(&["check"]).stdout,
        "set `workspace.devcontainer` in .agentlab/config.yaml to one of api, web",
    );

    let at_root = formatdoc! {r#"
        {{
          "dockerFile": "Dockerfile.dev",
          "build": {{"args": {{"WHICH": "${{localEnv:HOME:root}}"}}}}
        }}
    "#};
    let dockerfile = format!("FROM {image}\nARG WHICH\nENV WHICH=$WHICH\n");
    lab.commit("Dockerfile.dev", &dockerfile);
    lab.commit(".devcontainer.json", &at_root);
    lab.approve(&["--trunk"]);
    assert_eq!(run_task(&lab, "a", "echo $WHICH").output, "root");

    let config = lab.read(".agentlab/config.yaml") + "workspace: {devcontainer: web}\n";
    lab.commit(".agentlab/config.yaml", &config);
    assert_eq!(run_task(&lab, "b", "echo $WHICH").output, "root");
    lab.approve(&["--trunk"]);
    assert_eq!(run_task(&lab, "c", "echo $WHICH").output, "web");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_task_is_not_in_a_builds_context_and_starts_no_build() {
    let lab = Lab::empty().on_engine();
    let dockerfile = format!("FROM {}\nCOPY . /context\n", engine::tools_image());
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    lab.write("shop.txt", "A shop\n");
    let definition = json!({"build": {"dockerfile": "Dockerfile", "context": ".."}});
    let lab = set_up(lab, &definition);
    lab.script("a", "", "true");
    lab.approve(&["--trunk"]);
    let first = run_task(&lab, "b", "ls /context");
    has(&first.output, "shop.txt");
    lacks(&first.output, "tasks");
    has(&first.log, "building the project's image");

    lab.approve(&["--trunk"]);
    lacks(
        run_task(&lab, "c", "ls").log,
        "building the project's image",
    );
}
