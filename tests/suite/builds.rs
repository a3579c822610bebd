//! Images are pulled and built as the docker CLI would do it, and a failed build holds little.

use indoc::{formatdoc, indoc};
use serde_json::json;

use crate::support::engine::{self, buildx_folder, docker, write_docker_config};
use crate::support::registry::{PASSWORD, Registry, USER};
use crate::support::{Lab, has, lacks};

const DOCKERFILE: &str = ".devcontainer/Dockerfile";

/// A repo whose image is built from its root, by these steps on top of the tools' image.
fn lab_that_builds(steps: &str, config: &str) -> Lab {
    let lab = Lab::empty().on_engine();
    let dockerfile = format!("FROM {}\n{steps}", engine::tools_image());
    lab.write(DOCKERFILE, &dockerfile);
    let definition = r#"{"build": {"dockerfile": "Dockerfile", "context": ".."}}"#;
    lab.write(".devcontainer/devcontainer.json", definition);
    lab.set_up("", config)
}

fn output_in_workspace(lab: &Lab, line: &str) -> String {
    lab.run(&["attach", "script", "--", "sh", "-c", line]).ok()
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_build_has_buildkit_the_processor_the_ignore_file_and_the_users_proxy() {
    let steps = indoc! {"
        ARG TARGETARCH
        COPY --chmod=700 files /files
        RUN --mount=type=tmpfs,target=/scratch echo $TARGETARCH $https_proxy >/built
    "};
    let lab = lab_that_builds(steps, "agents: {script: {SCRIPTED}}");
    lab.write("files/kept", "");
    lab.write("files/ignored", "");
    lab.write(".dockerignore", "files/ignored\n");
    lab.sh("git add . && git commit -qm 'Add files'");
    lab.approve(&["--trunk"]);
    let proxy = "http://proxy.invalid:3128";
    let config = json!({
        "cliPluginsExtraDirs": [buildx_folder()],
        "proxies": {"default": {"httpsProxy": proxy}},
    });
    write_docker_config(&lab, &config);

    let processor = docker(&["version", "--format={{.Server.Arch}}"]).ok();
    let built = output_in_workspace(&lab, "cat /built");
    assert_eq!(built, format!("{processor} {proxy}"));
    let container = lab.container("script");
    let mode = docker(&["exec", &container, "stat", "-c", "%a", "/files/kept"]);
    assert_eq!(mode.ok(), "700");
    assert_eq!(docker(&["exec", &container, "ls", "/files"]).ok(), "kept");
    lacks(docker(&["exec", &container, "env"]).ok(), proxy);
}

#[test]
#[ignore = "needs a Docker engine"]
fn the_classic_builder_is_told_the_processor_too_and_a_missing_cli_is_named() {
    let steps = "ARG TARGETPLATFORM\nRUN echo $TARGETPLATFORM >/built\n";
    let lab = lab_that_builds(steps, "agents: {script: {SCRIPTED}}");
    let lab = lab.with_secrets(&[("DOCKER_BUILDKIT", "0")]);
    lab.sh("mkdir ../bin; ln -s $(command -v git) $(command -v agentlab) ../bin");
    let without_docker = lab.sh("PATH=$PWD/../bin; agentlab attach script -- true 2>&1 || :");
    has(without_docker, "this machine has no `docker` on its PATH");

    let processor = docker(&["version", "--format={{.Server.Arch}}"]).ok();
    let built = output_in_workspace(&lab, "cat /built");
    assert_eq!(built, format!("linux/{processor}"));
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_private_image_is_pulled_and_built_on_with_a_stored_login_or_a_credential_helper() {
    let registry = Registry::with_password();
    let host = &registry.host;
    let lab = Lab::empty().on_engine();
    let bare = engine::bare_image();
    let stored = registry.push(&lab, bare, "stored");
    let helped = registry.push(&lab, bare, "helped");
    let base = registry.push(&lab, bare, "base");
    lab.write(DOCKERFILE, &format!("FROM {base}\nENV BUILT=yes\n"));
    let definition = r#"{"build": {"dockerfile": "Dockerfile"}}"#;
    lab.write(".devcontainer/devcontainer.json", definition);
    let config = formatdoc! {"
        agents:
          script: {{SCRIPTED}}
          stored: {{SCRIPTED, image: '{stored}'}}
          helped: {{SCRIPTED, image: '{helped}'}}
    "};
    let path = format!("{}:{}", lab.beside("bin").display(), lab.env["PATH"]);
    let lab = lab.with_secrets(&[("PATH", &path)]).set_up("", &config);
    let attach = |agent| lab.run(&["attach", agent, "--", "git", "version"]);

    has(attach("stored").refused(), &format!("docker login {host}"));
    registry.log_in(&lab);
    attach("stored").ok();

    let answer = json!({"ServerURL": host, "Username": USER, "Secret": PASSWORD});
    lab.sh(&formatdoc! {r#"
        mkdir ../bin
        cat >../bin/docker-credential-test <<'END'
        #!/bin/sh
        [ "$1 $(cat)" = 'get {host}' ] && echo '{answer}'
        END
        chmod +x ../bin/docker-credential-test
    "#});
    write_docker_config(&lab, &json!({"credHelpers": {host: "test"}}));
    attach("helped").ok();
    assert_eq!(output_in_workspace(&lab, "echo $BUILT"), "yes");
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_failed_build_shows_its_last_lines_and_holds_neither_other_agents_nor_a_run_that_has_begun() {
    let tools = engine::tools_image();
    let config = format!("agents: {{script: {{SCRIPTED}}, other: {{SCRIPTED, image: {tools}}}}}");
    let lab = lab_that_builds("", &config);
    lab.script("begun", "agent: script", "echo saved >work");
    assert_eq!(lab.up_until_crash("before import#1").code, None);

    let broken = format!("FROM {tools}\nRUN seq 100; echo the cause | tr a-z A-Z; exit 7\n");
    lab.commit(DOCKERFILE, &broken);
    lab.approve(&["--trunk"]);
    lab.script("held", "agent: script", "touch held");
    lab.script("free", "agent: other", "touch free");
    lab.up_once();

    assert_eq!(lab.on_branch("begun", "work"), "saved");
    lab.expect("free", "review");
    let reason = lab.expect("held", "waiting");
    has(&reason, "the project's image does not build");
    has(&reason, "100 | THE CAUSE");
    lacks(&reason, "| 50 |");
}
