//! What each released version stored still opens whole, and all that it printed or took is still
//! there.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use indoc::formatdoc;
use serde_json::Value;

use crate::support::client::Client;
use crate::support::{Lab, has};

/// Wording is free to change, and these follow the clock.
const UNPROMISED: [&str; 7] = [
    "reason",
    "message",
    "routing",
    "warnings",
    "since",
    "runs_today",
    "spent_today_usd",
];

fn releases() -> Vec<PathBuf> {
    let all = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released")).unwrap();
    let releases: Vec<_> = all
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(!releases.is_empty());
    releases
}

fn restore(release: &Path, lab: Lab) -> Lab {
    let release = release.display();
    lab.sh(&formatdoc! {"
        git clone -q --mirror '{release}/repo.bundle' .git
        git config core.bare false
        git symbolic-ref HEAD refs/heads/main
        git config user.name operator
        git config user.email operator@localhost
        git reset -q --hard
        agentlab trust --yes --no-remote
        cd $AGENTLAB_HOME/lab-*
        rm ./*
        tar -xzf '{release}/state.tar.gz' --no-same-owner
        mv host.key ..
    "});
    lab
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The first place where `new` lacks something of `old`. Fields and items may be added.
fn loss(old: &Value, new: &Value, unpromised: &[&str]) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().find_map(|(key, old)| match new.get(key) {
                None => Some(format!("/{key} is gone")),
                Some(_) if unpromised.contains(&&**key) && !old.is_object() => None,
                Some(new) => loss(old, new, unpromised).map(|loss| format!("/{key}{loss}")),
            })
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter().enumerate().find_map(|(index, old)| {
                let is_kept = new.iter().any(|new| loss(old, new, unpromised).is_none());
                (!is_kept).then(|| {
                    format!(
                        "/{index}{}",
                        new.get(index)
                            .and_then(|new| loss(old, new, unpromised))
                            .unwrap_or(" is gone".into())
                    )
                })
            })
        }
        _ => (old != new).then(|| format!(" was {old}, and is {new}")),
    }
}

/// A response always has all of its fields, so a default in its schema promises nothing.
fn forget_defaults(openapi: &mut Value) {
    for name in ["Run", "End", "Landing"] {
        let properties = &mut openapi["components"]["schemas"][name]["properties"];
        for property in properties.as_object_mut().unwrap().values_mut() {
            property.as_object_mut().unwrap().remove("default");
        }
    }
}

#[test]
fn what_was_stored_opens_whole_and_is_reported_as_it_was() {
    for release in releases() {
        let lab = restore(&release, Lab::empty());
        let files: Vec<_> = fs::read_dir(release.join("json"))
            .unwrap()
            .map(|file| file.unwrap().path())
            .collect();
        for file in &files {
            let command: Vec<&str> = file
                .file_stem()
                .unwrap()
                .to_str()
                .unwrap()
                .split('_')
                .collect();
            assert_eq!(
                loss(&read(file.clone()), &lab.json(&command), &UNPROMISED),
                None,
                "{command:?}"
            );
        }
        assert!(files.len() > 10);
        has(lab.run(&["logs", "landed"]).ok(), "That is all.");
        has(lab.run(&["logs", "plans/broke.md"]).ok(), "exit code 1");
        has(
            lab.sh("agentlab fetch strays --to ../fetched; cat ../fetched/file"),
            "one",
        );
    }
}

#[test]
fn no_command_or_flag_is_gone() {
    let words = |listing: &str| {
        let mut command = "agentlab";
        let mut words = BTreeSet::new();
        for line in listing.lines() {
            match line.strip_prefix("  ") {
                Some(options) => words.extend(
                    options
                        .split(' ')
                        .filter(|word| !word.starts_with(['<', '[']))
                        .map(|word| format!("{command} {word}")),
                ),
                None => command = line,
            }
        }
        words
    };
    let listing = include_str!("../released/record.sh")
        .lines()
        .find(|line| line.starts_with("agentlab completions"))
        .unwrap();
    let now = words(&Lab::empty().sh(listing.split_once(" >").unwrap().0));
    for release in releases() {
        let then = words(&fs::read_to_string(release.join("commands.txt")).unwrap());
        let removed: Vec<_> = then.difference(&now).collect();
        assert!(removed.is_empty(), "{removed:?}");
        assert!(then.len() > 200);
    }
}

#[test]
#[ignore = "needs a Docker engine"]
fn a_daemon_on_what_was_stored_repeats_nothing_and_keeps_its_routes() {
    crate::support::engine::tools_image();
    for release in releases() {
        let lab = restore(&release, Lab::empty().on_engine());
        let before = lab.json(&["status"]);
        let daemon = lab.up();
        let token = fs::read_to_string(release.join("token")).unwrap();
        let client = Client {
            url: daemon.url(),
            host: "localhost".into(),
            authorization: format!("Bearer {}", token.trim()),
        };
        let mut described = read(release.join("openapi.json"));
        described["paths"]
            .as_object_mut()
            .unwrap()
            .retain(|path, _| {
                ["/api/", "/hooks/", "/metrics", "/healthz"]
                    .iter()
                    .any(|start| path.starts_with(start))
            });
        forget_defaults(&mut described);
        assert_eq!(
            loss(
                &described,
                &client.get("/openapi.json"),
                &["description", "summary", "title"]
            ),
            None
        );
        assert_eq!(
            loss(
                &read(release.join("chat.json")),
                &client.get("/chats/default"),
                &[]
            ),
            None
        );
        daemon.wait_for_log("is ready");
        assert_eq!(loss(&before, &client.get("/status"), &UNPROMISED), None);
        // The daemon notes its holds in the ledger, and migrates it before that first write.
        lab.run(&["pause"]).ok();
        crate::support::wait_until("the ledger is migrated", || {
            lab.git(&["show", "agentlab/ledger:FORMAT"]) == "2"
        });
        let tasks = &client.get("/status")["tasks"];
        assert_eq!(loss(&before["tasks"], tasks, &UNPROMISED), None);
    }
}
