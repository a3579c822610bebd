//! The engine, seen through the docker CLI, and the images that the tests share.

use std::process::Command;
use std::sync::OnceLock;

use super::{Lab, Ran};

pub fn docker(arguments: &[&str]) -> Ran {
    Ran::of(Command::new("docker").args(arguments), "")
}

pub fn inspect(name: &str) -> serde_json::Value {
    serde_json::from_str::<serde_json::Value>(&docker(&["inspect", name]).ok()).unwrap()[0].take()
}

const TOOLS: &str = "FROM debian:trixie-slim AS tools
RUN apt-get update && apt-get install -y --no-install-recommends git curl procps python3-minimal
";

/// Enough for scripted agents and plans.
pub fn tools_image() -> &'static str {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| build("agentlab-test-tools", TOOLS));
    "agentlab-test-tools"
}

/// git, sh and their libraries. It has no other program, and not even `/etc/passwd`.
pub fn bare_image() -> &'static str {
    tools_image();
    let copy = r#"RUN mkdir -p /bare/etc && for file in /usr/bin/git /bin/sh $(ldd /usr/bin/git /bin/sh | grep -o '/[^ :]*\.so[^ ]*'); do cp --parents -L "$file" /bare; done"#;
    build("agentlab-test-bare", &format!("{TOOLS}{copy}\nFROM scratch\nCOPY --from=tools /bare /\n"));
    "agentlab-test-bare"
}

/// Backlog.md's own CLI.
pub fn backlog_image() -> &'static str {
    tools_image();
    let npm = include_str!("../../../devcontainer/Dockerfile")
        .lines()
        .find(|line| line.starts_with("ARG NPM="))
        .unwrap();
    let install = "RUN apt-get install -y --no-install-recommends nodejs && \
        NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt corepack $NPM install --global backlog.md@1.52.0";
    build("agentlab-test-backlog", &format!("{TOOLS}{npm}\n{install}\n"));
    "agentlab-test-backlog"
}

/// Builds the default image once, so that each test's own build of it comes from the engine's cache.
pub fn warm_default_image() {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        let lab = Lab::empty().on_engine();
        lab.run(&["init", "--yes"]).ok();
        lab.run(&["attach", "claude", "--", "true"]).ok();
    });
}

fn build(tag: &str, dockerfile: &str) {
    Ran::of(Command::new("docker").args(["build", "--network=host", "--tag", tag, "-"]), dockerfile).ok();
}
