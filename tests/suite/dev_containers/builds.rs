//! What `status` and `doctor` say of a build.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{DEFINITION, set_up};
use crate::support::{Lab, engine, has, wait_until};

const DOCKERFILE: &str = ".devcontainer/Dockerfile";

fn write_dockerfile(lab: &Lab, steps: &str) {
    lab.write(
        DOCKERFILE,
        &format!("FROM {}\n{steps}\n", engine::tools_image()),
    );
}

#[test]
#[ignore = "needs a Docker engine"]
fn status_and_doctor_say_that_the_daemon_is_waiting_for_an_image() {
    let lab = Lab::empty().on_engine();
    write_dockerfile(&lab, "");
    // With this docker CLI, a build lasts as long as the test's folder does.
    lab.sh(indoc! {r#"
        mkdir ../bin
        cat >../bin/docker <<'END'
        #!/bin/sh
        [ "$1" = build ] || PATH=${PATH#*:} exec docker "$@"
        while [ -e "$0" ]; do sleep 0.2; done
        END
        chmod +x ../bin/docker
    "#});
    let path = format!("{}:{}", lab.beside("bin").display(), lab.env["PATH"]);
    let lab = lab.with_secrets(&[("PATH", &path)]);
    let lab = set_up(lab, &json!({"build": {"dockerfile": "Dockerfile"}}));
    lab.script("a", "", "true");
    let daemon = lab.up();

    wait_until("the task has its reason", || {
        lab.task("a")["reason_code"] == "preparing_workspace"
    });
    let status = lab.run(&["status"]).ok();
    has(&status, "script's workspace is being prepared");
    has(&status, "preparing  script");
    has(lab.run(&["doctor"]).stdout, "the daemon is making it now");

    drop(daemon);
    wait_until("the reason has ended with the daemon", || {
        lab.task("a")["reason_code"] == "queued"
    });
}

#[test]
#[ignore = "needs a Docker engine"]
fn status_shows_a_failed_builds_lines_once_and_doctor_gives_the_cause() {
    let lab = Lab::empty().on_engine();
    write_dockerfile(&lab, "RUN seq 100; echo the cause | tr a-z A-Z; exit 7");
    lab.write(DEFINITION, r#"{"build": {"dockerfile": "Dockerfile"}}"#);
    let lab = lab.set_up("", "agents: {script: {SCRIPTED}, other: {SCRIPTED}}");
    lab.script("a", "agent: script", "true");
    lab.script("b", "agent: other", "true");
    lab.up_once();

    let status = lab.run(&["status"]).ok();
    let indent = " ".repeat(13);
    let last_lines = formatdoc! {"
        {indent}│ 100
        {indent}│ THE CAUSE
    "};
    has(&status, &last_lines);
    has(&status, "RUN seq 100");
    has(&status, "the project's image does not build, as above");
    assert_eq!(status.matches("THE CAUSE").count(), 1, "{status}");

    let doctor = lab.run(&["doctor"]).stdout;
    has(&doctor, "the daemon's last try failed: the project's image");
    has(&doctor, "THE CAUSE");
}
