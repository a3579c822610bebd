//! `status` in a repo with many finished tasks.

use std::fs;

use crate::goals::Goals;
use crate::measure::{Cost, ROUNDS};
use crate::repos::{add_open_tasks, with_finished_tasks};
use crate::support::{Lab, engine};

const BACKLOG_CONFIG: &str =
    "project_name: lab\nstatuses: [To Do, In Progress, Done]\nremote_operations: false\n";

const BACKLOG_LIST: &str = "backlog task list --plain";

pub fn beside_backlog(goals: &mut Goals) {
    let lab = with_finished_tasks("", 10_000);
    lab.write("backlog/config.yml", BACKLOG_CONFIG);
    assert!(engine::in_peers_image(&lab.repo, BACKLOG_LIST).contains("Tidy part 10000"));

    let cold = Cost::median(5, || without_index(&lab));
    let warm = with_index(&lab);
    let backlog = Cost::median(3, || Cost::of_peer(&lab, BACKLOG_LIST));

    println!("10,000 tasks, with the index: {warm}; without: {cold}; backlog: {backlog}");
    goals.at_least(
        "with the index, faster by",
        backlog.time / warm.time,
        50.0,
        "x",
    );
    goals.at_most("with the index, memory", warm.memory, 40.0, " MB");
    goals.at_least("without it, faster by", backlog.time / cold.time, 12.0, "x");
}

pub fn with_a_long_history(goals: &mut Goals) {
    let short_history = with_finished_tasks("", 1000);
    let long_history = with_finished_tasks("", 100_000);
    add_open_tasks(&short_history, 100);
    add_open_tasks(&long_history, 100);

    let cold = without_index(&long_history);
    let short = with_index(&short_history);
    let long = with_index(&long_history);

    println!("100 open tasks among 1,000 finished: {short}; among 100,000: {long}");
    println!("among 100,000, without the index: {cold}");
    goals.at_most(
        "a hundred times the history",
        long.time / short.time,
        1.5,
        "x",
    );
}

fn with_index(lab: &Lab) -> Cost {
    Cost::median(ROUNDS, || Cost::of(lab, "agentlab status"))
}

/// The time includes making the index.
fn without_index(lab: &Lab) -> Cost {
    fs::remove_file(lab.state().join("index.db")).unwrap();
    Cost::of(lab, "agentlab status")
}
