//! The board's sections, searched and paged. Only the finished tasks on the page are read from git.

use std::ops::Range;

use anyhow::Result;
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::app::board::Board;
use crate::app::board::filter::TaskFilter;
use crate::app::board::finished_list::matches_search;
use crate::app::board::outline::Section;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::task_status::{State, TaskStatus};
use crate::web::context::RequestContext;
use crate::web::pages::components::{
    address_with_query, join_details, needs_a_person, pagination, pill, sentence, task_reason,
};

/// How many tasks a section shows among the others.
const SECTION_SIZE: usize = 20;
const FINISHED_SECTION_SIZE: usize = 5;
/// How many tasks a section shows when it is the only one on the page.
const PAGE_SIZE: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Filter {
    /// Words of an id or a title.
    pub find: String,
    project: Option<String>,
    client: Option<String>,
    label: Vec<String>,
    section: Option<Section>,
    page: u16,
    /// The approval that the reader has just made.
    #[serde(skip_serializing)]
    pub approved: Option<Sha>,
}

impl Filter {
    pub fn of_tasks(&self) -> TaskFilter {
        let filter = TaskFilter {
            project: self.project.clone(),
            client: self.client.clone(),
            labels: self.label.clone(),
        };
        filter.normalized()
    }

    /// Whether it shows every section whole, of the tasks that [`Self::of_tasks`] admits.
    pub fn shows_everything(&self) -> bool {
        self.section.is_none() && self.find.trim().is_empty()
    }

    fn shows(&self, section: Section) -> bool {
        self.section.is_none_or(|wanted| wanted == section)
    }

    /// Which of a section's tasks are on the page.
    fn range(&self, section: Section) -> Range<usize> {
        let size = if self.section.is_some() {
            PAGE_SIZE
        } else if section == Section::Finished && self.find.is_empty() {
            FINISHED_SECTION_SIZE
        } else {
            SECTION_SIZE
        };
        let start = usize::from(self.page) * size;
        start..start + size
    }

    /// The address of the same search in one section.
    fn address(&self, section: Section, page: u16) -> String {
        let filter = Self {
            section: Some(section),
            page,
            ..self.clone()
        };
        address_with_query("/", &filter)
    }
}

/// One page of one section.
pub struct TaskList<'a> {
    section: Section,
    tasks: Vec<&'a TaskStatus>,
    /// How many there are on all pages together.
    total: usize,
}

impl<'a> TaskList<'a> {
    /// The sections in which any task matches.
    pub fn all(board: &'a Board, filter: &Filter) -> Result<Vec<Self>> {
        let search = filter.find.trim().to_lowercase();
        let mut open = board.in_order();
        open.retain(|task| {
            filter.shows(task.section())
                && matches_search(&task.facts.id, task.facts.title(), &search)
        });

        let mut lists = Vec::new();
        for group in open.chunk_by(|one, other| one.section() == other.section()) {
            let section = group[0].section();
            let range = filter.range(section);
            let on_page = group.iter().take(range.end).skip(range.start);
            lists.push(Self {
                section,
                tasks: on_page.copied().collect(),
                total: group.len(),
            });
        }
        if filter.shows(Section::Finished) {
            let finished = board.finished(&search, filter.range(Section::Finished))?;
            if finished.total > 0 {
                lists.push(Self {
                    section: Section::Finished,
                    tasks: finished.tasks,
                    total: finished.total,
                });
            }
        }
        Ok(lists)
    }

    pub fn render(&self, context: &RequestContext, filter: &Filter) -> Markup {
        let range = filter.range(self.section);
        let is_last_page = self.total <= range.end;
        let address_of = |page: u16| filter.address(self.section, page);
        let title = match self.section {
            Section::NeedsYou => needs_a_person(context).into(),
            section => section.title(),
        };
        html! {
            section {
                h2 { (title) " " span.count { (self.total) } }
                ul.rows { @for task in &self.tasks { (row(context, task)) } }
                @if filter.section.is_some() {
                    (pagination(filter.page, is_last_page, address_of))
                } @else if self.total > range.len() {
                    p.more { a href=(address_of(0)) { "Show all " (self.total) } }
                }
            }
        }
    }
}

fn row(context: &RequestContext, task: &TaskStatus) -> Markup {
    let id = &task.facts.id;
    html! {
        li.row {
            (pill(task.state.word()))
            div {
                a.title href={ "/tasks/" (id) } { (text::short(task.facts.title(), 120)) }
                p.muted { (row_details(context, task)) }
                @if let Some(reason) = task_reason(task) {
                    p { (sentence(&text::short(&reason, 240))) }
                }
            }
            @if task.state == State::Review {
                a.button href={ "/review?task=" (id) } { "Review" }
            } @else if task.state == State::Asking && context.caller.is_operator() {
                a.button href={ "/tasks/" (id) } { "Answer" }
            }
        }
    }
}

fn row_details(context: &RequestContext, task: &TaskStatus) -> String {
    let mut details = Vec::new();
    details.extend(task.facts.project.as_ref().map(ToString::to_string));
    if let Some(agent) = &task.agent {
        details.push(agent.to_string());
    }
    details.push(context.control.usage_of_task(&task.facts).describe());
    details.extend(task.size());
    if let Some(at) = task.last_news() {
        let age = text::roughly(at, context.now);
        if task.state == State::Running {
            details.push(age);
        } else {
            details.push(format!("{age} ago"));
        }
    }
    join_details(details)
}
