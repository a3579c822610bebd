//! `verify`, `exec` and `check`, each from its start to its exit.

use crate::goals::Goals;
use crate::measure::{ROUNDS, median, median_time, timed};
use crate::repos::add_approvals;
use crate::support::{Lab, engine};

const COUNT_GOOD_SIGNATURES: &str =
    "git -c gpg.ssh.allowedSignersFile=.agentlab/allowed_signers log --format=%G? | grep -c G";

/// `docker run`, with the restrictions that `agentlab exec` has.
pub const HARDENED_RUN: &str = "run --rm --network=none --cap-drop=ALL --read-only --init \
    --security-opt=no-new-privileges --user=1000:1000 --memory=4g --pids-limit=1024 --tmpfs=/tmp";

pub fn verify(goals: &mut Goals) {
    let lab = Lab::offline();
    let change = "echo $head >notes.txt; git add notes.txt";
    let time_to_verify = || median_time(11, |_| lab.run(&["verify"]).ok());

    add_approvals(&lab, 500, change);
    let small = time_to_verify();
    let git_log = median_time(1, |_| assert_eq!(lab.sh(COUNT_GOOD_SIGNATURES), "501"));
    add_approvals(&lab, 4500, change);
    let large = time_to_verify();

    println!("500 approvals: {small:.0} ms; git log: {git_log:.0} ms; 5,000: {large:.0} ms");
    goals.at_least("verify is faster by", git_log / small, 200.0, "x");
    goals.at_most("ten times as many", large / small, 10.0, "x");
}

pub fn exec(goals: &mut Goals) {
    let lab = Lab::new();
    let mut docker_run: Vec<&str> = HARDENED_RUN.split_whitespace().collect();
    docker_run.extend([engine::tools_image(), "true"]);
    let mut our_times = Vec::new();
    let mut docker_times = Vec::new();
    for _ in 0..ROUNDS {
        our_times.push(timed(|| lab.run(&["exec", "--", "true"]).ok()));
        docker_times.push(timed(|| engine::docker(&docker_run).ok()));
    }
    let ours = median(our_times);
    let docker = median(docker_times);
    println!("exec -- true: {ours:.0} ms; a hardened docker run --rm: {docker:.0} ms");
    goals.at_most("their ratio", ours / docker, 1.1, "x");
}

pub fn check(goals: &mut Goals) {
    let lab = Lab::empty().set_up("some-image", "agents: {script: {SCRIPTED, lane: [src]}}");
    let write_files = |count: usize, word: &str| {
        for number in 0..count {
            let path = format!("src/{}/{number}.txt", number % 200);
            lab.write(&path, &format!("{word} {number}\n").repeat(200));
        }
    };
    write_files(10_000, "old");
    lab.sh("git add . && git -c gc.auto=0 commit -qm Files && git gc -q");
    lab.sh("git switch -qc agent/script/work");
    write_files(100, "new");
    lab.sh("git commit -qam Work && git switch -q main");
    lab.commit("moved", "");

    let ours = median_time(ROUNDS, |_| {
        lab.run(&["check", "--head", "agent/script/work"]).ok()
    });
    let git_diff = median_time(ROUNDS, |_| lab.git(&["diff", "main...agent/script/work"]));

    println!("git diff of the same change: {git_diff:.0} ms");
    goals.at_most("check, 100 of 10,000 files changed", ours, 300.0, " ms");
}
