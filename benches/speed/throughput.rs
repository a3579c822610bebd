//! How much work the daemon gets through.

use crate::goals::Goals;
use crate::measure::{ROUNDS, median, timed};
use crate::support::{Lab, engine};

pub fn decide(goals: &mut Goals) {
    let small = time_to_plan(1000);
    let large = time_to_plan(10_000);
    println!("assess and decide, 1,000 tasks: {small:.2?} ms; 10,000 tasks: {large:.2?} ms");
    let [_, to_decide] = large;
    goals.at_most("decide, 10,000 tasks", to_decide, 20.0, " ms");
}

/// The time to assess every task, and the time to then decide what to do.
fn time_to_plan(tasks: usize) -> [f64; 2] {
    let mut to_assess = Vec::new();
    let mut to_decide = Vec::new();
    for _ in 0..ROUNDS {
        let [assessing, deciding] = agentlab::time_a_large_board(tasks);
        to_assess.push(assessing);
        to_decide.push(deciding);
    }
    [median(to_assess), median(to_decide)]
}

/// The daemon and the script each make a branch with one commit for each task, eight at a time.
pub fn many_tasks(goals: &mut Goals) {
    let lab = with_warm_workspaces();
    let small = daemon_seconds(&lab, 200);
    let script = script_seconds(&lab, 200);
    drop(lab);
    let large = daemon_seconds(&with_warm_workspaces(), 2000);

    println!("200 tasks: {small:.1} s; the script: {script:.1} s; 2,000 tasks: {large:.1} s");
    goals.at_least("the daemon is faster by", script / small, 6.0, "x");
    goals.at_most("ten times as many tasks", large / small, 11.0, "x");
}

fn with_warm_workspaces() -> Lab {
    let lab = Lab::with("agents: {touch: {kind: command, command: [touch, out], parallel: 8}}");
    for number in 0..8 {
        lab.commit(&format!("tasks/warm-{number}.md"), "Touch a file.\n");
    }
    lab.up_once();
    lab
}

/// It includes the daemon's own start.
fn daemon_seconds(lab: &Lab, tasks: usize) -> f64 {
    for number in 0..tasks {
        lab.write(&format!("tasks/task-{number}.md"), "Touch a file.\n");
    }
    lab.sh("git add . && git commit -qm Tasks");
    let time = timed(|| lab.run(&["up", "--once"]).ok());
    let branches = lab.sh("git branch --list 'agent/*/task-*' | wc -l");
    assert_eq!(branches, tasks.to_string());
    time.as_secs_f64()
}

fn script_seconds(lab: &Lab, tasks: usize) -> f64 {
    let image = engine::tools_image();
    let one_task = format!(
        "flock .git git worktree add -q -b script/$0 ../trees/$0 && cd ../trees/$0 && \
         docker run --rm --network=none --user=$(id -u) --volume=$PWD:/here {image} \
           touch /here/out && \
         git add out && git commit -qm Touch"
    );
    let all_tasks = format!("seq {tasks} | xargs -P8 -n1 sh -c '{one_task}'");
    timed(|| lab.sh(&all_tasks)).as_secs_f64()
}
