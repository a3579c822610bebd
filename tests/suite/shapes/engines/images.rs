//! What the newer engines make of a Dockerfile, and of a service that fills their disk.

use indoc::{formatdoc, indoc};

use super::computer::{Computer, Engine};
use super::{add_task, check_down_leaves_nothing, commit_and_init, task};
use crate::support::engine::tools_image;
use crate::support::has;
use crate::support::lab::{SCRIPTED, text};

fn init_with_compose(computer: &Computer) {
    let image = tools_image();
    let dockerfile = formatdoc! {"
        FROM {image}
        COPY <<END /copied
        by a heredoc
        END
        RUN <<END
        mkdir -m 777 /data
        cp /copied /data/file
        END
        VOLUME /data
    "};
    let compose = formatdoc! {"
        services:
          app: {{build: .}}
          db:
            image: {image}
            command: [python3, /fill.py]
            expose: [8000]
            volumes: ['data:/data', './fill.py:/fill.py']
    "};
    let fill = indoc! {"
        import socket, time
        socket.create_server(('', 8000)).accept()
        for path in ['/own', '/data/shared']:
            open(path, 'wb').write(bytes(12 << 20))
        time.sleep(999)
    "};
    let definition = r#"{"dockerComposeFile": "compose.yaml", "service": "app"}"#;
    computer.write(".devcontainer/devcontainer.json", definition);
    computer.write(".devcontainer/Dockerfile", &dockerfile);
    computer.write(".devcontainer/compose.yaml", &compose);
    computer.write(".devcontainer/fill.py", fill);
    let config = formatdoc! {"
        version: 1
        workspace: {{disk: 16m}}
        agents: {{script: {{{SCRIPTED}}}}}
    "};
    computer.write(".agentlab/config.yaml", &config);
    commit_and_init(computer);
}

fn assert_builds_heredocs_and_bounds_disks(computer: &Computer) {
    init_with_compose(computer);
    add_task(
        computer,
        "read",
        "cat /data/file >out; touch /data/new 2>>out; true",
    );
    add_task(computer, "fill", "curl db:8000; sleep 120");
    let log = computer.sh("agentlab up --once 2>&1");

    assert_eq!(task(computer, "read")["state"], "review", "{log}");
    let output = computer.sh("git show agent/script/read:out");
    has(&output, "by a heredoc");
    has(&output, "Read-only file system");
    has(
        text(&task(computer, "fill")["reason"]),
        "its services wrote more",
    );
    check_down_leaves_nothing(computer);
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn on_debians_docker_with_buildx() {
    let computer = Computer::with(Engine::Docker);
    computer.sh("mkdir -p ~/.docker/cli-plugins
                 ln -s $(find /opt/buildx -type f -name docker-buildx -size +1M) ~/.docker/cli-plugins");
    assert_builds_heredocs_and_bounds_disks(&computer);
}

#[test]
#[ignore = "needs a Docker engine, and root"]
fn on_rootless_podman() {
    assert_builds_heredocs_and_bounds_disks(&Computer::with(Engine::RootlessPodman));
}
