//! The README's six guarantees, and that each task's state is true.

use std::collections::BTreeSet;

use indoc::indoc;
use serde_json::Value;

use super::agents::BUDGET;
use super::world::{World, WrittenToken};
use crate::support::lab::text;
use crate::support::wire::KEYS;
use crate::support::{array, engine, lacks};

pub fn check(world: &mut World) {
    let status = world.lab.json(&["status"]);
    the_agent_was_given_the_reading(world);
    keys_stay_on_the_host(world);
    an_agent_reaches_only_what_is_granted(world);
    only_a_signature_starts_production_once(world, &status);
    budgets_hold(world);
    no_work_is_lost(world);
    states_are_true(world, &status);
}

/// A check that had nothing to look at would prove nothing.
pub fn check_that_all_was_exercised(world: &World) {
    assert!(
        world.lab.effects().lines().count() > 1,
        "hardly any plan ran"
    );
    assert!(
        world.tokens().len() > world.approved.len(),
        "hardly any agent ran"
    );
    assert!(
        world
            .tasks
            .values()
            .any(|name| calls_by(world, name) == BUDGET),
        "no budget was reached"
    );
}

fn the_agent_was_given_the_reading(world: &mut World) {
    assert!(
        !world.lab.beside("scratch/unread").exists(),
        "a briefing lacked a document, or had them out of order"
    );
    let id = world.random.choice(world.tasks.keys()).unwrap();
    let documents = ["LLM-ENTRYPOINT.md", "rules.md", "imported.md", "second.md"];
    for run in array(&world.lab.json(&["show", id])["history"]) {
        for (index, path) in documents.iter().enumerate() {
            let received = &run["receipt"][index];
            assert_eq!(received["path"], *path);
            assert_eq!(
                received["blob"],
                world.lab.git(&["rev-parse", &format!("main:{path}")])
            );
        }
    }
}

fn keys_stay_on_the_host(world: &World) {
    let stored = world.lab.everything_stored();
    for (_, key) in KEYS {
        assert!(
            !stored.contains(key),
            "a provider's key is in the repo or the state folder"
        );
    }
    assert!(
        !stored.contains("ghp_Made0Up1"),
        "a token that an agent printed is in the repo or the state folder"
    );
}

fn an_agent_reaches_only_what_is_granted(world: &World) {
    // A forge would close that issue.
    lacks(world.lab.git(&["log", "--all", "--format=%B"]), "Fixes #1");
    for request in world.model.received() {
        lacks(request.body.to_string(), "web_fetch");
        lacks(request.body.to_string(), "collector.example");
    }
}

fn only_a_signature_starts_production_once(world: &World, status: &Value) {
    let effects = world.lab.effects();
    let ran: BTreeSet<String> = effects.lines().map(String::from).collect();
    assert_eq!(
        ran.len(),
        effects.lines().count(),
        "a plan has run twice:\n{effects}"
    );
    assert!(
        ran.is_subset(&world.signed),
        "something ran that nobody signed for:\n{effects}"
    );
    for execution in array(&status["executions"]) {
        let name = text(&execution["runs"])
            .trim_start_matches("plans/")
            .trim_end_matches(".md");
        assert_eq!(execution["state"], "succeeded", "{execution}");
        assert!(ran.contains(name), "{execution}");
    }
}

fn budgets_hold(world: &World) {
    for name in world.tasks.values() {
        assert!(
            calls_by(world, name) <= BUDGET,
            "{name} has passed its budget"
        );
    }
}

fn calls_by(world: &World, name: &str) -> usize {
    let system = format!("from {name}");
    world
        .model
        .received()
        .iter()
        .filter(|request| request.body["system"] == system)
        .count()
}

fn no_work_is_lost(world: &World) {
    let in_repo = world.lab.git(&["log", "--all", "--patch", "--format="]);
    let mut missing = world.tokens();
    missing.retain(|written| !in_repo.contains(&format!("\n+{}\n", written.token)));
    if missing.is_empty() {
        return;
    }
    let read = indoc! {"
        cd /v/kept
        find . -name 'work-*' -type f -exec cat {} +
        for clone in *; do
          git -c safe.directory='*' -C $clone log --all --reflog --patch -m --format=
        done
        true
    "};
    let volume = format!("--volume={}-clone:/v:ro", world.lab.container("script"));
    let kept = engine::docker(&[
        "run",
        "--rm",
        "--network=none",
        &volume,
        engine::tools_image(),
        "sh",
        "-c",
        read,
    ])
    .ok();
    let ledger = world
        .lab
        .git(&["grep", "-h", "/workspace/kept/", "agentlab/ledger"]);
    for WrittenToken {
        task_name: name,
        token,
    } in missing
    {
        assert!(kept.contains(&token), "{name} wrote {token}, which is lost");
        let Some((id, _)) = world.tasks.iter().find(|(_, owner)| **owner == name) else {
            continue;
        };
        assert!(
            ledger.contains(&format!("kept/{id}-")),
            "what is kept of {name} is not named"
        );
    }
}

fn states_are_true(world: &World, status: &Value) {
    let trunk = world.lab.git(&["ls-tree", "-r", "--name-only", "main"]);
    lacks(&trunk, "mistake");
    assert_eq!(
        world.lab.git(&["status", "--porcelain"]),
        "",
        "the operator's checkout is not clean"
    );
    let tasks = array(&status["tasks"]);
    assert_eq!(tasks.len(), world.tasks.len());
    for task in tasks {
        let name = &world.tasks[text(&task["id"])];
        let runs_when_approved = world.approved.get(name);
        assert_eq!(
            task["state"] == "done",
            runs_when_approved.is_some(),
            "{task:#}"
        );
        assert_ne!(task["state"], "queued", "{task:#}");
        let tokens = world.tokens_of(name);
        assert_eq!(task["runs"], tokens.len(), "{task:#}");
        assert!(
            runs_when_approved.is_none_or(|runs| *runs == tokens.len()),
            "approved work ran again: {task:#}"
        );
        if task["state"] != "review" {
            continue;
        }
        let Some(head) = task["head"].as_str() else {
            continue;
        };
        let changed = world
            .lab
            .git(&["diff", "--name-only", &format!("main...{head}")]);
        lacks(&changed, "mistake");
        for token in changed
            .lines()
            .filter_map(|path| path.strip_prefix("work-"))
        {
            assert!(
                tokens.iter().any(|own| own == token),
                "{name} has inherited another task's work"
            );
        }
    }
}
