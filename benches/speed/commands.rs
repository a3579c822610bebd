//! Commands, each from its start to its exit.

use crate::support::{Lab, engine};
use crate::{ROUNDS, at_least, check, finished, measure, median, timed};

pub fn status() -> bool {
    let middle = |lab: &Lab, command: &str, rounds: usize| {
        let mut rounds: Vec<_> = (0..rounds).map(|_| measure(lab, command)).collect();
        rounds.sort_by(|one, other| one.0.total_cmp(&other.0));
        rounds[rounds.len() / 2]
    };
    let lab = finished("", 10_000);
    lab.write(
        "backlog/config.yml",
        "project_name: lab\nstatuses: [To Do, In Progress, Done]\nremote_operations: false\n",
    );
    assert!(
        engine::in_peers_image(&lab.repo, "backlog task list --plain").contains("Tidy part 10000")
    );
    let (ours, theirs) = (
        middle(&lab, "agentlab status", 11),
        middle(&lab, "backlog task list --plain", 3),
    );
    let large = middle(&finished("", 100_000), "agentlab status", 3);
    println!(
        "status, in ms and MB, of 10,000 tasks: {ours:.0?}; backlog: {theirs:.0?}; status of 100,000: {large:.0?}"
    );
    at_least("status is faster by", theirs.0 / ours.0, 20.0)
        & check("status, memory", ours.1, 60.0, " MB")
        & check(
            "status of ten times as many, time",
            large.0 / ours.0,
            10.0,
            "x",
        )
        & check(
            "status of ten times as many, memory",
            large.1 / ours.1,
            10.0,
            "x",
        )
}

pub fn verify() -> bool {
    let lab = Lab::offline();
    let approve = |count: usize| {
        lab.sh(&format!(
            "key=$(git config agentlab.signingkey || git config user.signingkey); head=$(git rev-parse HEAD)
             for n in $(seq {count}); do
               echo $head >notes.txt; git add notes.txt; tree=$(git write-tree)
               head=$(git -c gpg.format=ssh commit-tree -S$key -p $head -m Approve -m \"Approves-Since: $head\nApproves-Tree: $tree\" $tree)
             done
             git reset -q $head; git gc -q"
        ));
        median(
            (0..11)
                .map(|_| timed(|| drop(lab.run(&["verify"]).ok())))
                .collect(),
        )
    };
    let ours = approve(500);
    let stock =
        "git -c gpg.ssh.allowedSignersFile=.agentlab/allowed_signers log --format=%G? | grep -c G";
    let theirs = timed(|| assert_eq!(lab.sh(stock), "501")).as_secs_f64() * 1e3;
    let large = approve(4500);
    println!(
        "verify, 500 approvals: {ours:.0} ms; git log: {theirs:.0} ms; verify, 5,000: {large:.0} ms"
    );
    at_least("verify is faster by", theirs / ours, 100.0)
        & check("verify of ten times as many", large / ours, 10.0, "x")
}

pub fn exec() -> bool {
    let lab = Lab::new();
    let hardened = "run --rm --network=none --cap-drop=ALL --security-opt=no-new-privileges --read-only --init --user=1000:1000 \
                    --memory=4g --pids-limit=1024 --tmpfs=/tmp";
    let hardened: Vec<&str> = hardened
        .split_whitespace()
        .chain([engine::tools_image(), "true"])
        .collect();
    let round = |_| {
        (
            timed(|| drop(lab.run(&["exec", "--", "true"]).ok())),
            timed(|| drop(engine::docker(&hardened).ok())),
        )
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    let (ours, theirs) = (median(ours), median(theirs));
    println!("exec -- true: {ours:.0} ms; a hardened docker run --rm: {theirs:.0} ms");
    check("their ratio", ours / theirs, 1.1, "x")
}

pub fn policy() -> bool {
    let lab = Lab::empty().set_up("some-image", "agents: {script: {SCRIPTED, lane: [src]}}");
    let write = |count, word: &str| {
        (0..count).for_each(|file| {
            lab.write(
                &format!("src/{}/{file}.txt", file % 200),
                &format!("{word} {file}\n").repeat(200),
            )
        })
    };
    write(10_000, "old");
    lab.sh("git add . && git -c gc.auto=0 commit -qm Files && git gc -q && git switch -qc agent/script/work");
    write(100, "new");
    lab.sh("git commit -qam Work && git switch -q main && touch moved && git add . && git commit -qm Moved");
    let round = |_| {
        let ours = timed(|| drop(lab.run(&["check", "--head", "agent/script/work"]).ok()));
        (
            ours,
            timed(|| drop(lab.git(&["diff", "main...agent/script/work"]))),
        )
    };
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    println!("git diff of the same change: {:.0} ms", median(theirs));
    check(
        "check, 100 of 10,000 files changed",
        median(ours),
        300.0,
        " ms",
    )
}
