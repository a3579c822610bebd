//! The engine, seen through the docker CLI, and the images that the tests share.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Mutex, OnceLock};

use indoc::indoc;

use super::{Lab, Ran};

pub fn docker(arguments: &[&str]) -> Ran {
    Ran::of(Command::new("docker").args(arguments), "")
}

pub fn inspect(name: &str) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&docker(&["inspect", name]).ok()).unwrap()[0].take()
}

const TOOLS: &str = indoc! {"
    FROM debian:trixie-slim AS tools
    RUN apt-get update && apt-get install -y --no-install-recommends git curl procps python3-minimal
"};

/// An image with enough for scripted agents and plans.
pub fn tools_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| build("agentlab-test-tools", TOOLS));
    "agentlab-test-tools"
}

/// An image of git, sh and their libraries. It has no other program, and not even `/etc/passwd`.
pub fn bare_image() -> &'static str {
    tools_image();
    let stages = indoc! {r#"
        RUN mkdir -p /bare/etc && cp --parents -L /usr/bin/git /bin/sh /bare
        RUN cp --parents -L $(ldd /usr/bin/git /bin/sh | grep -o '/[^ :]*\.so[^ ]*' | sort -u) /bare
        FROM scratch
        COPY --from=tools /bare /
    "#};
    build("agentlab-test-bare", &format!("{TOOLS}{stages}"));
    "agentlab-test-bare"
}

/// An image of musl and BusyBox, as Alpine's is. It has no git, bash or Node.
pub fn musl_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let stages = indoc! {"
        RUN apt-get install -y --no-install-recommends musl busybox-static
        RUN mkdir -p /musl/bin /musl/lib /musl/etc && cp -L /lib/ld-musl-*.so.1 /musl/lib
        RUN cp /bin/busybox /musl/bin && chroot /musl /bin/busybox --install -s /bin
        FROM scratch
        COPY --from=tools /musl /
    "};
    BUILT.get_or_init(|| build("agentlab-test-musl", &format!("{TOOLS}{stages}")));
    "agentlab-test-musl"
}

/// An image with the server of an image registry.
pub fn registry_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let install = "RUN apt-get install -y --no-install-recommends docker-registry";
    BUILT.get_or_init(|| build("agentlab-test-registry", &format!("{TOOLS}{install}\n")));
    "agentlab-test-registry"
}

/// An image with npm, pip, axe, Backlog.md's own CLI, and the MCP project's reference server.
pub fn peers_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let npm = include_str!("../../../devcontainer/Dockerfile")
        .lines()
        .find(|line| line.starts_with("ARG NPM="))
        .unwrap();
    let install = "RUN apt-get install -y --no-install-recommends nodejs python3-pip \
        && NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt corepack $NPM install --global \
        npm@10.9.3 axe-core@4.10.3 backlog.md@1.52.0 \
        @modelcontextprotocol/server-everything@2026.8.31";
    BUILT.get_or_init(|| build("agentlab-test-peers", &format!("{TOOLS}{npm}\n{install}\n")));
    "agentlab-test-peers"
}

/// An image with OpenCode, and with `/opt/kit/bin` on its `PATH`.
pub fn opencode_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    let base = peers_image();
    let steps = indoc! {"
        ENV NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt PATH=/opt/kit/bin:$PATH
        RUN npm install --global opencode-ai@1.19.5
    "};
    BUILT.get_or_init(|| build("agentlab-test-opencode", &format!("FROM {base}\n{steps}")));
    "agentlab-test-opencode"
}

/// An image with promtool, Alertmanager, an SMTP server, sshd, the docker CLI and openssl.
pub fn servers_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let install = "RUN apt-get install -y --no-install-recommends promtool prometheus-alertmanager \
        python3-aiosmtpd openssh-server docker-cli openssl";
    BUILT.get_or_init(|| build("agentlab-test-servers", &format!("{TOOLS}{install}\n")));
    "agentlab-test-servers"
}

/// An image with Dovecot's IMAP server and openssl.
pub fn imap_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let install = "RUN apt-get install -y --no-install-recommends dovecot-imapd openssl";
    BUILT.get_or_init(|| build("agentlab-test-imap", &format!("{TOOLS}{install}\n")));
    "agentlab-test-imap"
}

pub fn browser_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let install = "RUN apt-get install -y --no-install-recommends chromium chromium-driver \
        fonts-inter fonts-dejavu-mono";
    BUILT.get_or_init(|| build("agentlab-test-browser", &format!("{TOOLS}{install}\n")));
    "agentlab-test-browser"
}

pub fn firefox_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    tools_image();
    let install = "RUN apt-get install -y --no-install-recommends firefox-esr";
    BUILT.get_or_init(|| build("agentlab-test-firefox", &format!("{TOOLS}{install}\n")));
    "agentlab-test-firefox"
}

/// Runs a script in [`peers_image`] with no network, in a folder of the host, as the test's user.
pub fn in_peers_image(folder: &std::path::Path, script: &str) -> String {
    let user = format!(
        "--user={}:{}",
        rustix::process::getuid().as_raw(),
        rustix::process::getgid().as_raw()
    );
    let mount = format!("--volume={}:/here", folder.display());
    docker(&[
        "run",
        "--rm",
        "--network=none",
        "--env=HOME=/tmp",
        "--workdir=/here",
        &mount,
        &user,
        peers_image(),
        "sh",
        "-ec",
        script,
    ])
    .ok()
}

/// Gives the lab's user this `~/.docker/config.json`.
pub fn write_docker_config(lab: &Lab, config: &serde_json::Value) {
    let folder = lab.beside("home/.docker");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

/// The folder that has the buildx plugin, for `cliPluginsExtraDirs` in that file.
pub fn buildx_folder() -> std::path::PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&path)
        .find(|folder| folder.join("docker-buildx").exists())
        .expect("docker-buildx is not on the PATH; `./bootstrap.sh test` installs it")
}

/// A container of the test's own, removed when this is dropped.
pub struct Container(pub String);

impl Container {
    pub fn run(arguments: &[&str]) -> Self {
        Self(docker(&[&["run", "--detach"], arguments].concat()).ok())
    }

    pub fn log(&self) -> String {
        let ran = docker(&["logs", &self.0]);
        ran.stdout + &ran.stderr
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        docker(&["rm", "--force", "--volumes", &self.0]);
    }
}

/// Builds the default image and the CLIs' kits once, so that each test finds them on the engine.
pub fn warm_default_image() {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        let lab = Lab::empty().on_engine();
        lab.run(&["init", "--yes"]).ok();
        for agent in ["claude", "codex", "gemini"] {
            lab.run(&["attach", agent, "--", "true"]).ok();
        }
    });
}

/// Removes a test's tags. Their images stay, since another test may be building on one just now.
pub fn untag(pattern: &str) {
    static KEPT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let format = "--format={{.ID}} {{.Repository}}:{{.Tag}}";
    let listing = docker(&["image", "ls", format, pattern]).stdout;
    for (id, tag) in listing.lines().filter_map(|line| line.split_once(' ')) {
        let mut kept = KEPT.lock().unwrap();
        if kept.insert(id.into()) {
            docker(&["tag", id, &format!("agentlab-test-kept:{}", kept.len())]);
        }
        drop(kept);
        docker(&["image", "rm", "--no-prune", tag]);
    }
}

fn build(tag: &str, dockerfile: &str) {
    let mut command = Command::new("docker");
    command.args(["build", "--network=host", "--tag", tag, "-"]);
    Ran::of(&mut command, dockerfile).ok();
}
