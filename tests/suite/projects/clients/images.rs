//! The images that a project may and may not start from.

use std::process::Command;

use super::{MARKER, answer};
use crate::support::engine::{self, docker, tools_image};
use crate::support::{Lab, Ran, has};

const DEFINITION: &str = ".devcontainer/devcontainer.json";

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_cannot_start_from_another_clients_image_by_any_name() {
    let lab = Lab::new();
    let tools = tools_image();
    // The lab removes the tags that begin with its own name.
    let private = format!("agentlab-{}-private", lab.repo_name());
    let mut build = Command::new("docker");
    build.args(["build", "--tag", &private, "-"]);
    Ran::of(&mut build, &format!("FROM {tools}\nENV WORD={MARKER}\n")).ok();
    lab.project("api", "acme", &format!("workspace: {{image: {private}}},"));
    let own = lab.run(&["attach", "script", "--project", "api", "--", "env"]);
    has(own.ok(), MARKER);
    let filter = lab.label();
    let built = docker(&["ps", "--filter", &filter, "--format={{.Image}}"]).ok();
    let id = docker(&["image", "ls", "--quiet", &private]).ok();

    let shop = lab.project("shop", "globex", "");
    let dockerfile = format!("ARG BASE=x\nFROM ${{BASE}} AS theirs\nFROM {tools}\n");
    shop.commit(".devcontainer/Dockerfile", &dockerfile);
    let compose = format!("services: {{app: {{image: {tools}}}, db: {{image: '{built}'}}}}");
    shop.commit(".devcontainer/compose.yaml", &compose);
    lab.script("work", "project: shop", "touch out");
    for (definition, cause) in [
        (
            format!(r#"{{"image": "docker.io/library/{private}:latest"}}"#),
            "is the `workspace.image` of a project",
        ),
        (format!(r#"{{"image": "{id}"}}"#), "is the id of an image"),
        (
            format!(
                r#"{{"build": {{"dockerfile": "Dockerfile", "args": {{"BASE": "{private}"}}}}}}"#
            ),
            "is the `workspace.image` of a project",
        ),
        (
            r#"{"dockerComposeFile": "compose.yaml", "service": "app"}"#.into(),
            "is an image that agentlab built",
        ),
    ] {
        shop.commit(DEFINITION, &definition);
        lab.approve(&["--trunk", "--project", "shop"]);
        lab.up_once();
        has(lab.expect("work", "waiting"), cause);
    }

    shop.commit(DEFINITION, &format!(r#"{{"image": "{tools}"}}"#));
    lab.approve(&["--trunk", "--project", "shop"]);
    lab.up_once();
    lab.expect("work", "review");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_project_borrows_the_control_repos_image_only_without_that_repos_files() {
    let lab = Lab::empty().on_engine();
    let dockerfile = format!("FROM {}\nCOPY . /context\n", engine::tools_image());
    lab.write(".devcontainer/Dockerfile", &dockerfile);
    let definition = r#"{
        "build": {"dockerfile": "Dockerfile", "context": "."},
        "postCreateCommand": "cp -r handoffs /copied"
    }"#;
    lab.write(DEFINITION, definition);
    let lab = lab.set_up("", "agents: {script: {SCRIPTED}}");
    lab.commit("handoffs/old.md", MARKER);
    lab.project("shop", "globex", "");
    let look = "echo $(ls /context) $(grep -rls 'zebra[c]orn' /copied /context /opt /workspace)";
    lab.script("look", "project: shop\nmode: answer", look);
    lab.up_once();
    assert_eq!(answer(&lab, "look"), "Dockerfile devcontainer.json");

    lab.commit(DEFINITION, &definition.replace(r#"".""#, r#""..""#));
    lab.approve(&["--trunk"]);
    lab.script("held", "project: shop", "touch out");
    lab.up_once();
    has(
        lab.expect("held", "waiting"),
        "give the project a `workspace.image`",
    );
}
