use fastrand::Rng;

use super::Stage::{Failed, Pending, Running, Skipped, Succeeded, Unknown};
use super::Turn::{After, HeldBy, Now};
use super::*;

/// Each row is a line, a target and a stage. A `+` puts a line in the approval before it, and the
/// line `deploy` is an `on_change`.
fn turns(rows: &[(&str, &str, Stage)]) -> Vec<Option<Turn>> {
    let targets: Vec<Option<Name>> = rows.iter().map(|row| row.1.parse().ok()).collect();
    let mut approval = 0;
    let mut queue = Vec::new();
    for (&(line, _, stage), target) in rows.iter().zip(&targets) {
        if !line.starts_with('+') {
            approval += 1;
        }
        let line = line.trim_start_matches('+');
        queue.push(entry(approval, line, target.as_ref(), stage));
    }
    place(&queue)
        .iter()
        .map(|placement| placement.turn)
        .collect()
}

fn entry<'a>(
    approval: u32,
    line: &'a str,
    target: Option<&'a Name>,
    stage: Stage,
) -> QueueEntry<'a> {
    let mut commit = [0; 20];
    commit[..4].copy_from_slice(&approval.to_be_bytes());
    QueueEntry {
        approval: Sha(commit),
        line,
        is_plan: line != "deploy",
        target,
        stage,
        is_dropped: false,
    }
}

#[test]
fn each_target_runs_one_at_a_time_and_in_order() {
    let queue = [
        ("a", "x", Succeeded),
        ("b", "x", Pending),
        ("c", "x", Pending),
        ("d", "y", Running),
        ("e", "y", Pending),
    ];
    assert_eq!(
        turns(&queue),
        [None, Some(Now), Some(After(1)), None, Some(After(3))]
    );
}

#[test]
fn a_failure_holds_only_its_own_target() {
    let queue = [
        ("a", "x", Unknown),
        ("b", "x", Pending),
        ("c", "y", Pending),
    ];
    assert_eq!(turns(&queue), [None, Some(HeldBy(0)), Some(Now)]);
}

#[test]
fn a_line_that_cannot_be_read_holds_every_target() {
    let queue = [("a", "", Failed), ("b", "x", Pending)];
    assert_eq!(turns(&queue), [None, Some(HeldBy(0))]);
}

#[test]
fn a_rerun_never_passes_what_its_own_approval_puts_first() {
    let queue = |line, rerun| {
        [
            (line, "x", Failed),
            ("held", "x", Pending),
            ("first", "x", Pending),
            (rerun, "x", Pending),
        ]
    };
    assert_eq!(
        turns(&queue("a", "+a")),
        [None, Some(After(2)), Some(Now), Some(After(2))]
    );
    assert_eq!(
        turns(&queue("deploy", "+deploy")),
        [None, Some(Now), Some(After(1)), Some(After(1))]
    );
}

#[test]
fn a_plans_new_version_never_runs_before_its_old_one() {
    let queue = [
        ("a", "x", Failed),
        ("b", "x", Pending),
        ("b", "x", Pending),
        ("+a", "x", Pending),
    ];
    assert_eq!(
        turns(&queue),
        [None, Some(Now), Some(After(1)), Some(After(1))]
    );
}

#[test]
fn a_rerun_goes_before_what_the_failure_held() {
    let queue = |rerun| [("a", "x", Failed), ("b", "x", Pending), ("a", "x", rerun)];
    assert_eq!(turns(&queue(Pending)), [None, Some(After(2)), Some(Now)]);
    assert_eq!(turns(&queue(Failed)), [None, Some(HeldBy(2)), None]);
    assert_eq!(turns(&queue(Succeeded)), [None, Some(Now), None]);
}

#[test]
fn a_plan_that_failed_fifty_thousand_times_is_followed_to_its_last_rerun() {
    const FAILURES: usize = 50_000;
    let mut queue = vec![("a", "x", Failed); FAILURES];
    queue.insert(1, ("b", "x", Pending));
    queue.push(("a", "x", Pending));
    let turns = turns(&queue);
    assert_eq!(turns[1], Some(After(FAILURES + 1)));
    assert_eq!(turns[FAILURES + 1], Some(Now));
}

#[test]
fn any_queue_is_placed_as_the_rules_say() {
    let names: [Name; 2] = ["x".parse().unwrap(), "y".parse().unwrap()];
    let targets = [
        Some(&names[0]),
        Some(&names[0]),
        Some(&names[0]),
        Some(&names[1]),
        None,
    ];
    let stages = [
        Pending, Pending, Pending, Failed, Failed, Unknown, Succeeded, Skipped,
    ];
    for seed in 0..20_000 {
        let mut random = Rng::with_seed(seed);
        let mut approval = 0;
        let mut queue = Vec::new();
        for _ in 0..random.usize(1..10) {
            approval += random.u32(0..2);
            let line = random.choice(["a", "b", "c", "deploy"]).unwrap();
            let target = random.choice(targets).unwrap();
            let mut next = entry(approval, line, target, random.choice(stages).unwrap());
            next.is_dropped = random.u32(..8) == 0;
            if random.u32(..30) == 0 {
                next.stage = Running;
            }
            queue.push(next);
        }
        for (position, placement) in place(&queue).into_iter().enumerate() {
            assert_eq!(
                placement,
                rules::place(&queue, position),
                "seed {seed}: {queue:#?}"
            );
        }
    }
}

/// The rules, stated directly and with no care for their cost.
mod rules {
    use super::*;

    pub(super) fn place(queue: &[QueueEntry<'_>], position: usize) -> Placement {
        Placement {
            turn: turn(queue, position),
            is_rerun_later: rerun_of(queue, position).is_some(),
        }
    }

    fn turn(queue: &[QueueEntry<'_>], position: usize) -> Option<Turn> {
        if queue[position].stage != Pending {
            return None;
        }
        let target = queue[position].target;
        let mut neighbours = (0..queue.len()).filter(|&other| queue[other].concerns(target));
        if let Some(running) = neighbours
            .clone()
            .find(|&other| queue[other].stage == Running)
        {
            return Some(After(running));
        }
        let first = neighbours.find_map(|other| waits_for(queue, other, target))?;
        Some(match queue[first].stage {
            _ if first == position => Now,
            Pending => After(first),
            _ => HeldBy(first),
        })
    }

    fn waits_for(
        queue: &[QueueEntry<'_>],
        position: usize,
        target: Option<&Name>,
    ) -> Option<usize> {
        let entry = &queue[position];
        match rerun_of(queue, position) {
            Some(rerun) if entry.is_plan => (position + 1..=rerun)
                .filter(|&other| queue[other].approval == queue[rerun].approval)
                .filter(|&other| queue[other].concerns(target))
                .find_map(|other| waits_for(queue, other, target)),
            None if entry.is_open_failure() => Some(position),
            None if entry.stage == Pending => queue.iter().position(|other| {
                other.concerns(target) && other.line == entry.line && other.stage == Pending
            }),
            _ => None,
        }
    }

    fn rerun_of(queue: &[QueueEntry<'_>], position: usize) -> Option<usize> {
        let failure = &queue[position];
        if !failure.is_open_failure() {
            return None;
        }
        (position + 1..queue.len())
            .find(|&later| queue[later].line == failure.line && queue[later].stage != Skipped)
    }
}
