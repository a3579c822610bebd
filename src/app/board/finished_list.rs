//! The list of finished tasks, a page at a time.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::Board;
use crate::model::names::TaskId;
use crate::model::task_status::{State, TaskStatus};
use crate::store::index::{IndexedTask, Selection};

pub struct FinishedPage<'a> {
    /// Cancelled tasks come first, and within each state the latest.
    pub tasks: Vec<&'a TaskStatus>,
    /// How many there are on all pages together.
    pub total: usize,
}

/// Where a task stands in the list.
type Place = (State, Reverse<Option<Timestamp>>, TaskId);

impl Board {
    /// `search` is in lower case, and is looked for in ids and titles. If it is empty, all match.
    pub fn finished(&self, search: &str, page: Range<usize>) -> Result<FinishedPage<'_>> {
        let mut places = Vec::new();
        for task in self.listed() {
            let facts = &task.facts;
            if task.state.is_finished() && matches_search(&facts.id, facts.title(), search) {
                places.push(place_of(task));
            }
        }
        let archived_place = |row: IndexedTask| {
            let finished = row.finished?;
            let is_wanted = matches_search(&row.id, &finished.title, search);
            is_wanted.then_some((finished.state, Reverse(finished.last_news), row.id))
        };
        let total;
        if search.is_empty() {
            total = places.len() + self.archive.listed_count();
            let first = self
                .archive
                .pick_first(page.end, Selection::Listed, archived_place)?;
            places.extend(first);
        } else {
            places.extend(self.archive.pick(Selection::Listed, archived_place)?);
            total = places.len();
        }
        places.sort();

        let on_page = places.iter().take(page.end).skip(page.start);
        let ids: Vec<&str> = on_page.map(|(.., id)| &**id).collect();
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
    search.is_empty() || id.contains(search) || title.to_lowercase().contains(search)
}

fn place_of(task: &TaskStatus) -> Place {
    (task.state, Reverse(task.last_news()), task.facts.id.clone())
}
