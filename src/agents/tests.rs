//! What each CLI is started with.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::model::config::Config;

const KINDS: [&str; 4] = ["claude", "codex", "gemini", "command"];

/// An agent of this kind with these settings, given all that a run can be given or none of it.
fn launch_of(kind: &str, settings: &str, manner: Manner, has_extras: bool) -> Launch {
    let mut settings = format!("kind: {kind}, {settings}");
    if kind == "command" {
        settings += ", command: [make, fix]";
    }
    if has_extras {
        settings += ", model: big, services: [loki], mcp: {docs: [search]}";
    }
    let config = format!(
        "version: 1\nagents: {{a: {{{settings}}}}}\n\
         services: {{loki: {{url: 'http://loki.example', paths: [/a]}}}}\n\
         mcp: {{docs: {{url: 'http://docs.example'}}}}\n"
    );
    let config = Config::parse(config.as_bytes()).unwrap();
    let agent = config.agent("a").unwrap();
    let skills = [SkillFile {
        path: "skills/s/run.sh".parse().unwrap(),
        bytes: b"true\n".to_vec(),
        is_executable: true,
    }];
    launch(Assignment {
        name: &"a".parse().unwrap(),
        agent,
        task: "t",
        briefing: "Fix \"it\",\u{7f} ${token} {x}\n".into(),
        token: "0123456789abcdefghijklmn",
        cli_password: "password",
        api: config.provider_of(agent).map(|provider| provider.api),
        has_tools: has_extras,
        skills: if has_extras { &skills } else { &[] },
        manner,
    })
}

/// All of a launch but the variables that every process has.
fn render(launch: &Launch) -> String {
    let common = environment(&"a".parse().unwrap(), "t", Some("0123456789abcdefghijklmn"));
    let mut text = format!("argv {:?}\nstdin {:?}\n", launch.argv, launch.stdin);
    for name in common.keys() {
        assert!(launch.env.contains_key(name), "{name}");
    }
    for (name, value) in &launch.env {
        if common.get(name) != Some(value) {
            writeln!(text, "env {name}={value}").unwrap();
        }
    }
    for (folder, kept) in &launch.scrub {
        writeln!(text, "scrub {folder} but {kept:?}").unwrap();
    }
    for (path, file) in &launch.files {
        let content = String::from_utf8(BASE64_STANDARD.decode(&file.base64).unwrap()).unwrap();
        let mode = if file.is_executable { "755" } else { "644" };
        writeln!(text, "file {path} {mode} {content:?}").unwrap();
    }
    text
}

#[test]
fn each_cli_is_started_as_it_was_tested() {
    let cases = [
        ("web: false", Manner::Unattended, false),
        ("web: true", Manner::Unattended, true),
        ("web: false", Manner::ByHand(None), true),
        ("web: false", Manner::ByHand(Some(vec!["ls".into()])), false),
        ("auth: login", Manner::Unattended, true),
        ("auth: login, web: true", Manner::ByHand(None), false),
        ("auth: login", Manner::SignIn, true),
    ];
    for kind in KINDS {
        let mut text = String::new();
        for (settings, manner, has_extras) in cases.clone() {
            if kind == "command" && settings.contains("login") {
                continue;
            }
            let launch = launch_of(kind, settings, manner, has_extras);
            writeln!(text, "# {settings}\n{}", render(&launch)).unwrap();
        }
        insta::assert_snapshot!(kind, text);
    }
}

#[test]
fn the_default_image_pins_the_tested_versions() {
    for (_, program, version) in TESTED {
        assert!(
            include_str!("../../devcontainer/Dockerfile")
                .contains(&format!("_VERSION={version}\n")),
            "{program}"
        );
    }
}
