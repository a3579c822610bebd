//! The catalog's recipes, against the real programs.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use indoc::{formatdoc, indoc};

use super::{installed, reason_on, sign, target};
use crate::support::engine::{Container, docker, servers_image};
use crate::support::servers::{free_port, http, serve_from};
use crate::support::{Lab, Ran, has, lacks};

const CONFIG: &str = ".agentlab/config.yaml";

/// An image with Prometheus, sshd, Compose, Ansible and OpenTofu.
fn image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        let lab = Lab::empty();
        lab.sh("cp -L \"$(command -v tofu)\" \"$(command -v docker-compose)\" .");
        let dockerfile = formatdoc! {"
            FROM {}
            RUN apt-get install -y --no-install-recommends prometheus ansible-core
            COPY tofu /usr/local/bin/
            COPY docker-compose /usr/local/lib/docker/cli-plugins/
        ", servers_image()};
        lab.write("Dockerfile", &dockerfile);
        let mut build = Command::new("docker");
        build.args(["build", "--network=host", "--tag", "agentlab-test-recipes"]);
        Ran::of(build.arg(&lab.repo), "").ok();
    });
    "agentlab-test-recipes"
}

fn new_lab() -> Lab {
    Lab::empty()
        .on_engine()
        .set_up(image(), "agents: {script: {SCRIPTED}}")
}

fn add(lab: &Lab, recipe: &str, name: &str, options: &[&str]) {
    lab.run(&[&["catalog", "add", recipe, "--as", name], options].concat())
        .ok();
    // The servers are on loopback, and a failure need not be waited for as long.
    let config = lab.read(CONFIG).replace("network: bridge", "network: host");
    lab.commit(
        CONFIG,
        &config
            .replace("timeout: 150s", "timeout: 12s")
            .replace("timeout: 2m", "timeout: 40s, every: 40s"),
    );
}

fn deploy(lab: &Lab, path: &str, text: &str) {
    lab.commit(path, text);
    lab.approve(&["--trunk"]);
    lab.up_once();
}

/// Has an agent write a file, and returns the output of the first preview of that.
fn propose(lab: &Lab, id: &str, path: &str, text: &str) -> String {
    lab.script(id, "", &format!("cat >{path} <<'END'\n{text}END"));
    lab.up_once();
    if lab.json(&["review", id])["previews"][0]["needs_signature"] == true {
        sign(lab, &["preview", id]).ok();
        lab.up_once();
    }
    let preview = lab.json(&["review", id])["previews"][0].take();
    assert_eq!(preview["state"], "passed", "{preview}");
    preview["output"].to_string()
}

/// Anything that runs on a target is followed by a look for drift.
fn drift_now(lab: &Lab, name: &str) -> String {
    let plan = format!(
        "---\ntarget: {name}\n---\n```sh\ntrue # {}\n```\n",
        lab.head()
    );
    deploy(lab, "plans/look.md", &plan);
    let status = target(lab, name);
    format!("{} {}", status["drift"], status["drift_output"])
}

#[track_caller]
fn expect_sound(lab: &Lab, name: &str) {
    let status = target(lab, name);
    let log = lab.run(&["logs", &format!("on_change:{name}")]).stdout;
    assert_eq!(
        [&status["health"], &status["drift"]],
        ["healthy", "none"],
        "{status} {log}"
    );
}

fn prometheus(folder: &Path) -> (Container, String) {
    fs::create_dir_all(folder).unwrap();
    let port = free_port();
    let script = formatdoc! {"
        echo '{{global: {{evaluation_interval: 1s}}, rule_files: [/rules/*.yml]}}' >/tmp/config.yml
        exec prometheus --config.file=/tmp/config.yml --storage.tsdb.path=/tmp/data \\
          --web.enable-lifecycle --web.listen-address=127.0.0.1:{port}
    "};
    let mount = format!("--volume={}:/rules", folder.display());
    (
        serve_from(image(), &[&mount], &script, port),
        format!("http://127.0.0.1:{port}"),
    )
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_broken_rule_is_stopped_at_staging_a_hand_edit_is_found_and_undo_restores_the_rule() {
    let lab = new_lab();
    let mut servers = Vec::new();
    for name in ["staging", "production"] {
        let folder = lab.production.join(name);
        let (server, url) = prometheus(&folder);
        add(
            &lab,
            "prometheus-rules",
            name,
            &["--url", &url, "--folder", folder.to_str().unwrap()],
        );
        servers.push((server, url));
    }
    let loaded = |number: usize| {
        http(
            "GET",
            &format!("{}/api/v1/rules", servers[number].1),
            &[],
            "",
        )
        .body
    };
    let rules = |expression: &str| {
        format!("groups: [{{name: g, rules: [{{record: r, expr: '{expression}'}}]}}]\n")
    };
    let path = "prometheus-rules/rules.yml";
    lab.commit(
        CONFIG,
        &lab.read(CONFIG)
            .replace("  production:\n", "  production:\n    after: staging\n"),
    );
    deploy(&lab, path, &rules("vector(1)"));
    expect_sound(&lab, "production");

    // It parses, so only its evaluation shows that it is broken.
    let two_series = r#"label_replace(vector(1), "a", "x", "", "") or label_replace(vector(1), "a", "y", "", "")"#;
    let broken = rules(&format!("vector(1) + on () ({two_series})"));
    has(propose(&lab, "broken", path, &broken), "SUCCESS");
    lab.approve(&["broken"]);
    lab.up_once();
    assert_eq!(reason_on(&lab, "production"), "held_by_stage");
    lab.expect("broken", "merged");
    for server in 0..2 {
        lacks(loaded(server), "label_replace");
        has(loaded(server), "vector(1)");
    }
    sign(&lab, &["undo", "broken"]).ok();

    propose(&lab, "better", path, &rules("vector(2)"));
    lab.approve(&["better"]);
    lab.up_once();
    has(loaded(1), "vector(2)");
    sign(&lab, &["undo", "better"]).ok();
    lab.up_once();
    has(loaded(1), "vector(1)");

    fs::write(
        lab.production.join("production/rules.yml"),
        rules("vector(9)"),
    )
    .unwrap();
    let drift = drift_now(&lab, "production");
    has(&drift, "drifted");
    has(&drift, "vector(9)");
}

/// Gives the target `web` a key for it, and has [`Lab::production`] there under the same path.
fn sshd(lab: Lab, options: &[&str]) -> (Lab, Container, u16) {
    let (user_key, _) = lab.key("user", "ed25519");
    let (host_key, line) = lab.key("host", "ed25519");
    let port = free_port();
    let script = formatdoc! {"
        mkdir -p /run/sshd
        exec /usr/sbin/sshd -De -f /dev/null -o ListenAddress=127.0.0.1:{port} -h {host_key} \\
          -o AuthorizedKeysFile={user_key}.pub -o StrictModes=no -o 'Subsystem sftp internal-sftp'
    "};
    let mount = format!(
        "--volume={0}:{0}",
        lab.production.parent().unwrap().display()
    );
    let server = serve_from(image(), &[&[&*mount], options].concat(), &script, port);
    let (_, public) = line.split_once(' ').unwrap();
    lab.commit(
        "deploy/known_hosts",
        &format!("[127.0.0.1]:{port} {public}"),
    );
    lab.type_in(
        &["secret", "set", "WEB_SSH_KEY"],
        &fs::read_to_string(user_key).unwrap(),
    )
    .ok();
    (lab, server, port)
}

/// Removes a Compose project's containers when it is dropped.
struct ComposeProject(String);

impl ComposeProject {
    fn containers(&self) -> String {
        let label = format!("label=com.docker.compose.project={}", self.0);
        docker(&["ps", "-aq", "--filter", &label]).stdout
    }
}

impl Drop for ComposeProject {
    fn drop(&mut self) {
        for container in self.containers().lines() {
            docker(&["rm", "--force", container]);
        }
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn compose_over_ssh() {
    let socket = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).ok();
    let socket = format!(
        "--volume={}:/var/run/docker.sock",
        socket.trim_start_matches("unix://")
    );
    let (lab, _sshd, port) = sshd(new_lab(), &[&socket]);
    let project = ComposeProject(format!("recipe{port}"));
    let folder = lab.production.join(&project.0);
    let url = format!("ssh://root@127.0.0.1:{port}");
    add(
        &lab,
        "compose",
        "web",
        &["--url", &url, "--folder", folder.to_str().unwrap()],
    );
    let file = |word: &str| {
        formatdoc! {"
        services:
          app:
            image: {}
            network_mode: none
            stop_grace_period: 1s
            command: [sleep, infinity]
            environment: {{WORD: {word}}}
            healthcheck: {{test: 'test $$WORD != broken', interval: 1s, retries: 1}}
    ", image()}
    };
    let running = || docker(&["exec", project.containers().trim(), "printenv", "WORD"]).ok();
    deploy(&lab, "compose/compose.yaml", &file("one"));
    expect_sound(&lab, "web");

    has(
        propose(&lab, "work", "compose/compose.yaml", &file("broken")),
        "+    environment: {WORD: broken}",
    );
    assert_eq!(running(), "one");
    lab.approve(&["work"]);
    lab.up_once();
    has(lab.run(&["status"]).ok(), "and rolled back");
    assert_eq!(running(), "one");

    deploy(&lab, "compose/compose.yaml", &file("two"));
    assert_eq!(running(), "two");
    fs::remove_file(folder.join("compose.yaml")).unwrap();
    fs::write(folder.join("compose.yaml"), file("by-hand")).unwrap();
    let drift = drift_now(&lab, "web");
    has(&drift, "drifted");
    has(&drift, "by-hand");
}

#[test]
#[ignore = "needs a Docker engine"]
fn ansible() {
    let (lab, _sshd, port) = sshd(new_lab(), &[]);
    add(&lab, "ansible", "web", &[]);
    let file = lab.production.join("motd").display().to_string();
    let play = |task: &str| format!("- {{hosts: all, gather_facts: false, tasks: [{{{task}}}]}}\n");
    let site = |word: &str| {
        play(&format!(
            "copy: {{dest: '{file}', content: {word}, mode: '0666'}}"
        ))
    };
    let host = format!(
        "127.0.0.1 ansible_port={port} ansible_user=root ansible_python_interpreter=python3"
    );
    lab.commit("ansible/inventory", &host);
    lab.commit(
        "ansible/verify.yml",
        &play(&format!("raw: '! grep broken {file}'")),
    );
    deploy(&lab, "ansible/site.yml", &site("one"));
    expect_sound(&lab, "web");

    has(
        propose(&lab, "work", "ansible/site.yml", &site("broken")),
        "+broken",
    );
    assert_eq!(installed(&lab, "motd"), "one");
    lab.approve(&["work"]);
    lab.up_once();
    has(lab.run(&["status"]).ok(), "and rolled back");
    assert_eq!(installed(&lab, "motd"), "one");

    sign(&lab, &["undo", "work"]).ok();
    lab.up_once();
    fs::write(&file, "by-hand").unwrap();
    let drift = drift_now(&lab, "web");
    has(&drift, "drifted");
    has(&drift, "by-hand");
}

#[test]
#[ignore = "needs a Docker engine"]
fn opentofu() {
    let lab = new_lab();
    add(
        &lab,
        "opentofu",
        "cloud",
        &["--folder", lab.production.to_str().unwrap()],
    );
    let file = |word: &str| {
        indoc! {r#"
        terraform {
          backend "local" {}
        }
        resource "terraform_data" "app" {
          triggers_replace = "WORD"
          provisioner "local-exec" { command = "test WORD != broken" }
        }
    "#}
        .replace("WORD", word)
    };
    let state = || installed(&lab, "terraform.tfstate");
    deploy(&lab, "opentofu/main.tf", &file("first"));
    expect_sound(&lab, "cloud");

    has(
        propose(&lab, "work", "opentofu/main.tf", &file("broken")),
        "must be replaced",
    );
    lacks(state(), "broken");
    lab.approve(&["work"]);
    lab.up_once();
    has(lab.run(&["status"]).ok(), "and rolled back");
    has(state(), "first");
    lacks(state(), "broken");

    sign(&lab, &["undo", "work"]).ok();
    lab.up_once();
    fs::write(
        lab.production.join("terraform.tfstate"),
        state().replace("first", "by-hand"),
    )
    .unwrap();
    lab.commit(
        CONFIG,
        &lab.read(CONFIG)
            .replace("run: sh deploy/opentofu.sh verify", "run: 'true'"),
    );
    let drift = drift_now(&lab, "cloud");
    has(&drift, "drifted");
    has(&drift, "by-hand");
}
