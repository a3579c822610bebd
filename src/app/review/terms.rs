//! When an entry of an approval runs and what follows it, in sentences for whoever is to sign.

use jiff::Timestamp;

use crate::base::text;
use crate::gate::{RunsEntry, quorums_over};
use crate::model::config::{Config, DeployRollback, Target};
use crate::model::plan::{Plan, Timing};

pub fn describe(entry: &RunsEntry, config: &Config) -> Vec<String> {
    let Ok(plan) = &entry.work else {
        return Vec::new();
    };
    let target = &config.targets[&plan.target];
    let mut terms = Vec::new();
    if let Some(commit) = plan.files {
        terms.push(format!("It runs from the files of {}.", commit.short()));
    }
    terms.extend(describe_timing(&plan.timing, config));
    for name in quorums_over(config, config, &plan.target) {
        terms.push(format!(
            "It waits for {}.",
            describe_quorum(name, &config.targets[name])
        ));
    }
    if !target.after.is_empty() {
        let stages = text::some_of(target.after.iter().map(|stage| &**stage));
        terms.push(format!(
            "It waits until the same change has succeeded on {stages}."
        ));
    }
    if !target.window.is_empty() {
        let windows: Vec<String> = target.window.iter().map(ToString::to_string).collect();
        terms.push(format!("Its window is {}.", windows.join(" or ")));
    }
    terms.extend(describe_health(entry, plan, target));
    terms
}

pub fn describe_quorum(name: &str, target: &Target) -> String {
    let people = target.quorum.map_or(1, usize::from);
    let mut among = target.approvers.join(", ");
    if among.is_empty() {
        among = "the signers".into();
    }
    format!("the quorum of {name}: {people} of {among}")
}

fn describe_timing(timing: &Timing, config: &Config) -> Vec<String> {
    let local = |time: Timestamp| {
        config
            .timezone
            .at(time)
            .strftime("%Y-%m-%d %H:%M %Z")
            .to_string()
    };
    let mut terms = Vec::new();
    if let Some(schedule) = &timing.schedule {
        terms.push(format!(
            "This one signature runs it at every slot of `{schedule}`, until an approval changes \
             or removes the plan."
        ));
    }
    if let Some(start) = timing.not_before {
        terms.push(format!("It does not start before {}.", local(start)));
    }
    if let Some(end) = timing.until {
        terms.push(format!("It does not start after {}.", local(end)));
    }
    if !timing.after.is_empty() {
        terms.push(format!(
            "It waits for the success of {}.",
            timing.after.join(" and ")
        ));
    }
    terms
}

fn describe_health(entry: &RunsEntry, plan: &Plan, target: &Target) -> Vec<String> {
    let mut terms = Vec::new();
    if let Some(verify) = &target.verify {
        let mut sentence = format!(
            "Then `{}` must pass within {}",
            verify.run.trim(),
            verify.timeout
        );
        if !plan.rollback.is_empty() {
            sentence += ", or the rollback runs";
        }
        terms.push(sentence + ".");
    }
    let rollback = target
        .on_change
        .as_ref()
        .map(|on_change| on_change.rollback);
    if !entry.is_plan() && rollback == Some(DeployRollback::Previous) {
        terms.push(
            "If it fails, the last files that succeeded there, if any, are deployed again.".into(),
        );
    }
    terms
}
