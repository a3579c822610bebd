//! What `after` means: which task each id names, and which tasks can never start. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::names::TaskId;
use crate::model::task_status::TaskStatus;

/// Fills in each card's `after`.
pub fn link(cards: &mut [TaskStatus]) {
    let after = |card: &TaskStatus| {
        card.facts
            .task
            .clone()
            .ok()
            .filter(|task| !task.after.is_empty())
    };
    let dependents: Vec<_> = cards
        .iter()
        .enumerate()
        .filter_map(|(position, card)| Some((position, after(card)?)))
        .collect();
    if dependents.is_empty() {
        return;
    }
    let positions: HashMap<&str, usize> = cards
        .iter()
        .enumerate()
        .map(|(position, card)| (&*card.facts.id, position))
        .collect();
    let find = |own: &TaskId, id: &TaskId| {
        positions
            .get(&**id)
            .or_else(|| positions.get(&*renamed(own, id)?))
            .copied()
    };
    let links: Vec<(usize, Vec<_>)> = dependents
        .iter()
        .map(|(position, task)| {
            (
                *position,
                task.after.iter().map(|id| find(&task.id, id)).collect(),
            )
        })
        .collect();
    links
        .into_iter()
        .for_each(|(position, after)| cards[position].after = after);
}

/// For each task that is in a cycle, that cycle. Only tasks that are yet to run can keep another waiting for ever.
pub fn cycles(cards: &[TaskStatus]) -> HashMap<usize, Arc<str>> {
    let is_open = |task: usize| !cards[task].after.is_empty() && cards[task].pending_run.is_some();
    let mut cycles = HashMap::<usize, Arc<str>>::new();
    let (mut is_seen, mut is_on_path) = (vec![false; cards.len()], vec![false; cards.len()]);
    // Each step of the path is a task and the dependencies of it that are yet to be followed.
    let mut path = Vec::new();
    for start in (0..cards.len()).filter(|task| is_open(*task)) {
        path.push((start, cards[start].after.iter()));
        (is_seen[start], is_on_path[start]) = (true, true);
        while let Some((task, rest)) = path.last_mut() {
            match rest
                .flatten()
                .copied()
                .find(|next| is_open(*next) && (is_on_path[*next] || !is_seen[*next]))
            {
                Some(next) if is_on_path[next] => {
                    let members = path
                        .iter()
                        .map(|(task, _)| *task)
                        .skip_while(|task| *task != next);
                    let mut ids: Vec<&str> = members
                        .clone()
                        .take(8)
                        .map(|task| &*cards[task].facts.id)
                        .collect();
                    ids.extend(members.clone().nth(8).map(|_| "…"));
                    let cycle: Arc<str> =
                        format!("{} → {}", ids.join(" → "), cards[next].facts.id).into();
                    members.for_each(|task| _ = cycles.entry(task).or_insert(cycle.clone()));
                }
                Some(next) => {
                    (is_seen[next], is_on_path[next]) = (true, true);
                    path.push((next, cards[next].after.iter()));
                }
                None => {
                    is_on_path[*task] = false;
                    path.pop();
                }
            }
        }
    }
    cycles
}

/// On a Backlog.md board whose prefix has changed, `back-7` may still depend on `task-3`, or just on `3`.
pub fn renamed(dependent: &TaskId, id: &TaskId) -> Option<String> {
    let is_number = |text: &&str| {
        text.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let number = Some(id.strip_prefix("task-").unwrap_or(id)).filter(is_number)?;
    let (prefix, _) = dependent
        .rsplit_once('-')
        .filter(|(_, own)| is_number(own))?;
    Some(format!("{prefix}-{number}"))
}
