//! What each CLI is started with.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::model::config::Config;
use crate::model::skill::SkillFile;
use crate::protocol::message::Launch;

const KINDS: [&str; 4] = ["claude", "codex", "gemini", "command"];

/// An agent of this kind with these settings, given all that a run can be given or none of it.
fn launch_of(kind: &str, settings: &str, mode: LaunchMode, has_extras: bool) -> Launch {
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
    launch(LaunchRequest {
        name: &"a".parse().unwrap(),
        agent,
        task: "t",
        briefing: "Fix \"it\",\u{7f} ${token} {x}\n".into(),
        session: None,
        token: "0123456789abcdefghijklmn",
        cli_password: "password",
        api: config.provider_of(agent).map(|provider| provider.api),
        has_tools: has_extras,
        skills: if has_extras { &skills } else { &[] },
        mode,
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
        ("web: false", LaunchMode::Unattended, false),
        ("web: true", LaunchMode::Unattended, true),
        ("web: false", LaunchMode::Interactive(None), true),
        (
            "web: false",
            LaunchMode::Interactive(Some(vec!["ls".into()])),
            false,
        ),
        ("auth: login", LaunchMode::Unattended, true),
        (
            "auth: login, web: true",
            LaunchMode::Interactive(None),
            false,
        ),
        ("auth: login", LaunchMode::SignIn, true),
    ];
    for kind in KINDS {
        let mut text = String::new();
        for (settings, mode, has_extras) in cases.clone() {
            if kind == "command" && settings.contains("login") {
                continue;
            }
            let launch = launch_of(kind, settings, mode, has_extras);
            writeln!(text, "# {settings}\n{}", render(&launch)).unwrap();
        }
        insta::assert_snapshot!(kind, text);
    }
}

#[test]
fn every_kind_that_takes_no_command_has_one_spec() {
    for &kind in <Kind as strum::VariantArray>::VARIANTS {
        let count = SPECS.iter().filter(|spec| spec.kind == kind).count();
        assert_eq!(count, usize::from(!kind.takes_command()), "{kind}");
    }
}

/// A template is filled in only when its conditions hold, so each combination has to be tried.
#[test]
fn every_spec_starts_its_program_under_every_condition() {
    let settings = [
        "web: false",
        "web: true",
        "auth: login",
        "auth: login, web: true",
    ];
    let modes = [
        LaunchMode::Unattended,
        LaunchMode::Interactive(None),
        LaunchMode::SignIn,
    ];
    for spec in SPECS {
        for settings in settings {
            for mode in &modes {
                let launch = launch_of(spec.kind.word(), settings, mode.clone(), true);
                assert!(launch.argv.iter().any(|word| word == spec.program));
            }
        }
    }
}

#[test]
fn a_login_outlasts_a_run_and_a_conversation_does_not() {
    for spec in SPECS {
        let launch = launch_of(
            spec.kind.word(),
            "auth: login",
            LaunchMode::Unattended,
            false,
        );
        let (folder, kept) = launch.scrub.last().unwrap();
        assert_eq!(spec.credential(), format!("{folder}/{}", kept[0]));
        assert!(
            !kept
                .iter()
                .any(|name| name.starts_with(spec.session_folder))
        );
    }
}

#[test]
fn a_short_name_is_resolved_as_the_cli_would() {
    let claude = spec(Kind::Claude).unwrap();
    assert_eq!(claude.resolve_model(None), Some("claude-opus-5-6"));
    assert_eq!(
        claude.resolve_model(Some("sonnet[1m]")),
        Some("claude-sonnet-5-6")
    );
    assert_eq!(claude.resolve_model(Some("other[1m]")), Some("other"));
    assert_eq!(claude.resolve_model(Some("other")), None);
}
