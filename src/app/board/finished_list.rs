//! The list of finished tasks, a page at a time.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::Board;
use crate::model::names::TaskId;
use crate::model::task_status::TaskStatus;
use crate::store::index::{IndexedTask, Selection};

pub struct FinishedPage<'a> {
    /// The latest first.
    pub tasks: Vec<&'a TaskStatus>,
    /// How many there are on all pages together.
    pub total: usize,
}

/// The list is sorted by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortKey {
    last_news: Reverse<Option<Timestamp>>,
    id: TaskId,
}

impl Board {
    /// `search` is in lower case. A task matches if each of its words is in the id or the title.
    pub fn finished(&self, search: &str, page: Range<usize>) -> Result<FinishedPage<'_>> {
        let mut keys = Vec::new();
        for task in self.listed() {
            let facts = &task.facts;
            if task.state.is_finished() && matches_search(&facts.id, facts.title(), search) {
                keys.push(sort_key(task));
            }
        }
        let key_if_matching = |row: IndexedTask| {
            let finished = row.finished?;
            if !matches_search(&row.id, &finished.title, search) {
                return None;
            }
            Some(SortKey {
                last_news: Reverse(finished.last_news),
                id: row.id,
            })
        };
        let total;
        if search.is_empty() {
            total = keys.len() + self.archive.listed_count();
            let first = self
                .archive
                .pick_first(page.end, Selection::Listed, key_if_matching)?;
            keys.extend(first);
        } else {
            keys.extend(self.archive.pick(Selection::Listed, key_if_matching)?);
            total = keys.len();
        }
        keys.sort();

        let on_page = keys.iter().take(page.end).skip(page.start);
        let ids: Vec<&str> = on_page.map(|key| &*key.id).collect();
        self.archive.load(&ids)?;
        let mut tasks = Vec::with_capacity(ids.len());
        for id in &ids {
            if let Some(task) = self.get(id)? {
                tasks.push(task);
            }
        }
        Ok(FinishedPage { tasks, total })
    }
}

pub fn matches_search(id: &str, title: &str, search: &str) -> bool {
    let mut words = search.split_whitespace();
    words.all(|word| id.contains(word) || title.to_lowercase().contains(word))
}

fn sort_key(task: &TaskStatus) -> SortKey {
    SortKey {
        last_news: Reverse(task.last_news()),
        id: task.facts.id.clone(),
    }
}
