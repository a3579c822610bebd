//! What `after` means: which task each id names, and which tasks can never start. No I/O.

use std::collections::HashMap;
use std::sync::Arc;

use super::Source;
use crate::documents::names::TaskId;

pub struct Graph {
    /// For each task, where each of its `after` is on the board.
    pub after: Vec<Vec<Option<usize>>>,
    /// For each task that waits on a cycle, that cycle.
    pub cycles: HashMap<usize, Arc<str>>,
}

impl Graph {
    /// Only the tasks for which `is_open` holds can keep another waiting for ever.
    pub fn new(sources: &[Source], is_open: impl Fn(usize) -> bool) -> Self {
        let mut positions = HashMap::new();
        if sources.iter().flat_map(|source| &source.task).any(|task| !task.after.is_empty()) {
            positions =
                sources.iter().enumerate().map(|(position, source)| (&*source.id, position)).collect();
        }
        let after = sources.iter().map(|source| {
            let ids = source.task.iter().flat_map(|task| &task.after);
            ids.map(|id| positions.get(&**id).or_else(|| positions.get(&*renamed(&source.id, id)?)).copied())
                .collect()
        });
        let after: Vec<Vec<Option<usize>>> = after.collect();

        let mut cycles = HashMap::<usize, Arc<str>>::new();
        let (mut is_seen, mut is_on_path) = (vec![false; sources.len()], vec![false; sources.len()]);
        for start in (0..sources.len()).filter(|task| is_open(*task)) {
            // Each step of the path is a task and the dependencies of it that are yet to be followed.
            let mut path = vec![(start, after[start].iter())];
            (is_seen[start], is_on_path[start]) = (true, true);
            while let Some((task, rest)) = path.last_mut() {
                match rest
                    .flatten()
                    .copied()
                    .find(|next| is_open(*next) && (is_on_path[*next] || !is_seen[*next]))
                {
                    Some(next) if is_on_path[next] => {
                        let members = path.iter().map(|(task, _)| *task).skip_while(|task| *task != next);
                        let mut ids: Vec<&str> =
                            members.clone().take(8).map(|task| &*sources[task].id).collect();
                        ids.extend(members.clone().nth(8).map(|_| "…"));
                        let cycle: Arc<str> = format!("{} → {}", ids.join(" → "), sources[next].id).into();
                        members.for_each(|task| _ = cycles.entry(task).or_insert(cycle.clone()));
                    }
                    Some(next) => {
                        (is_seen[next], is_on_path[next]) = (true, true);
                        path.push((next, after[next].iter()));
                    }
                    None => {
                        is_on_path[*task] = false;
                        path.pop();
                    }
                }
            }
        }
        Self { after, cycles }
    }
}

/// On a Backlog.md board whose prefix has changed, `back-7` may still depend on `task-3`, or just on `3`.
pub fn renamed(dependent: &TaskId, id: &TaskId) -> Option<String> {
    let is_number = |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let number = Some(id.strip_prefix("task-").unwrap_or(id)).filter(is_number)?;
    let (prefix, _) = dependent.rsplit_once('-').filter(|(_, own)| is_number(own))?;
    Some(format!("{prefix}-{number}"))
}
