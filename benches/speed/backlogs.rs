//! `status` in repos where unfinished things have piled up, and in ones with ten times as many.

use crate::goals::Goals;
use crate::measure::Cost;
use crate::repos::{FastImport, add_approvals, add_source_files};
use crate::support::Lab;
use crate::support::lab::plan;

const MAX_CPU: f64 = 200.0;

/// For ten times the size. A cost that is quadratic would grow a hundredfold.
const MAX_GROWTH: f64 = 15.0;

pub fn waiting_plans(goals: &mut Goals) {
    let small = with_waiting_plans(500);
    let large = with_waiting_plans(5000);
    println!("500 plans waiting: {small}; 5,000: {large}");
    goals.at_most("500 plans, CPU", small.cpu, MAX_CPU, " ms");
    goals.at_most("ten times as many", large.cpu / small.cpu, MAX_GROWTH, "x");
}

fn with_waiting_plans(count: usize) -> Cost {
    let lab = Lab::offline();
    lab.write("../plan.md", &plan("true"));
    let add_a_plan = "path=plans/deploy-$n.md; mkdir -p plans; cp ../plan.md $path; git add $path; \
                      runs=\"Runs: $path\"";
    add_approvals(&lab, count, add_a_plan);
    assert_eq!(lab.executions().len(), count);
    status(&lab)
}

pub fn cancelled_branches(goals: &mut Goals) {
    let small = with_cancelled_branches(100, 2000);
    let large = with_cancelled_branches(1000, 20_000);
    println!("100 cancelled branches under 2,000 commits: {small}; ten times both: {large}");
    goals.at_most("100 branches, CPU", small.cpu, MAX_CPU, " ms");
    goals.at_most("ten times both", large.cpu / small.cpu, MAX_GROWTH, "x");
}

/// Every branch changes one file, which the first of the later commits changes too.
fn with_cancelled_branches(branches: usize, commits: usize) -> Cost {
    let lab = Lab::with(
        "agents: {a: {kind: command, command: [sh, -c, 'echo $AGENTLAB_TASK >>NEWS'], parallel: 8}}",
    );
    lab.write("NEWS", "start\n");
    add_source_files(&lab);
    lab.approve(&["--trunk"]);
    let commit_tasks = |text: &str| {
        for number in 0..branches {
            lab.write(&format!("tasks/task-{number}.md"), text);
        }
        lab.sh("git add tasks && git commit -qm Tasks");
    };
    commit_tasks("# Work\n");
    lab.run(&["up", "--once"]).ok();
    commit_tasks("---\nstatus: cancelled\n---\n# Work\n");
    assert_eq!(
        lab.sh("git branch --list 'agent/*' | wc -l"),
        branches.to_string()
    );

    let mut trunk = FastImport::new("main");
    trunk.begin_commit();
    trunk.write("NEWS", "rewritten\n");
    for number in 1..commits {
        trunk.begin_commit();
        trunk.write(
            &format!("src/0/{}.txt", number % 25 * 40),
            &number.to_string(),
        );
    }
    trunk.run(&lab);
    lab.sh("git reset -q --hard && git gc -q");
    lab.approve(&["--trunk"]);
    status(&lab)
}

fn status(lab: &Lab) -> Cost {
    Cost::median(5, || Cost::of(lab, "agentlab status"))
}
