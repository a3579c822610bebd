//! What each released version stored still opens whole, and its JSON fields, flags and routes still
//! exist.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use indoc::formatdoc;
use serde_json::{Map, Value};

use crate::support::client::Client;
use crate::support::{Lab, has};

/// Fields whose values may differ from a release's, because they are wording or follow the clock.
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

/// Describes the first place where `new` lacks something of `old`. Fields and items may be added.
fn loss(old: &Value, new: &Value, unpromised: &[&str]) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => loss_of_fields(old, new, unpromised),
        (Value::Array(old), Value::Array(new)) => loss_of_items(old, new, unpromised),
        _ if old == new => None,
        _ => Some(format!(" was {old}, and is {new}")),
    }
}

fn loss_of_fields(
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    unpromised: &[&str],
) -> Option<String> {
    for (key, old_value) in old {
        let Some(new_value) = new.get(key) else {
            return Some(format!("/{key} is gone"));
        };
        if unpromised.contains(&key.as_str()) && !old_value.is_object() {
            continue;
        }
        if let Some(loss) = loss(old_value, new_value, unpromised) {
            return Some(format!("/{key}{loss}"));
        }
    }
    None
}

/// An item may have moved. One that is found nowhere is compared with the item now in its place.
fn loss_of_items(old: &[Value], new: &[Value], unpromised: &[&str]) -> Option<String> {
    for (index, old_item) in old.iter().enumerate() {
        let loss_in = |new_item: &Value| loss(old_item, new_item, unpromised);
        if new.iter().all(|new_item| loss_in(new_item).is_some()) {
            let loss = new
                .get(index)
                .and_then(loss_in)
                .unwrap_or(" is gone".into());
            return Some(format!("/{index}{loss}"));
        }
    }
    None
}

/// Each command with each of its flags and subcommands, from a listing as `commands.txt` has it.
fn commands_and_flags(listing: &str) -> BTreeSet<String> {
    let mut command = "agentlab";
    let mut found = BTreeSet::new();
    for line in listing.lines() {
        let Some(options) = line.strip_prefix("  ") else {
            command = line;
            continue;
        };
        for word in options.split(' ') {
            let is_placeholder = word.starts_with(['<', '[']);
            if !is_placeholder {
                found.insert(format!("{command} {word}"));
            }
        }
    }
    found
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
            // A file is named after the command that printed it, with `_` between the words.
            let name = file.file_stem().unwrap().to_str().unwrap();
            let command: Vec<&str> = name.split('_').collect();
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
    // The listing is made by the same shell line that recorded the releases' listings.
    let listing = include_str!("../released/record.sh")
        .lines()
        .find(|line| line.starts_with("agentlab completions"))
        .unwrap();
    let (command, _file) = listing.split_once(" >").unwrap();
    let now = commands_and_flags(&Lab::empty().sh(command));
    for release in releases() {
        let then = commands_and_flags(&fs::read_to_string(release.join("commands.txt")).unwrap());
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
        let promised = ["/api/", "/hooks/", "/metrics", "/healthz"];
        let paths = described["paths"].as_object_mut().unwrap();
        paths.retain(|path, _| promised.iter().any(|prefix| path.starts_with(prefix)));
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
