//! Every client, project and target on one page.

use anyhow::Result;
use maud::{Markup, html};

use super::components::{
    address_with_query, budget_meter, execution_reason, needs_a_person, pill, sentence,
};
use super::{Page, Tab};
use crate::app::board::Execution;
use crate::app::board::overview::{ClientSummary, Overview, ProjectSummary};
use crate::base::text;
use crate::integrations::alertmanager;
use crate::model::money::Usd;
use crate::model::names::Name;
use crate::model::task_status::{State, TaskStatus};
use crate::planner::budgets::BudgetUse;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

const MAX_TASKS_SHOWN: usize = 8;
const MAX_HOLD_CHARS: usize = 400;

pub fn page(context: &RequestContext, _: NoInput) -> Result<Page> {
    let firing_groups = alertmanager::firing_groups(context.database()?, context.now)?;
    let overview = context.board.overview(firing_groups)?;
    let content = html! {
        div.heading { h1 { "Overview" } }
        div.live #clients {
            (totals(context, &overview))
            @for (name, client) in &overview { @if name.is_some() { (card(context, *name, client)) } }
            @if let Some(own) = overview.get(&None) { (card(context, None, own)) }
        }
    };
    Ok(Page::new(context, Tab::Overview, "Overview", content))
}

fn totals(context: &RequestContext, overview: &Overview<'_>) -> Markup {
    let count = |of: fn(&ClientSummary<'_>) -> usize| overview.values().map(of).sum::<usize>();
    let projects = overview
        .values()
        .flat_map(|client| client.projects.values());
    let spending = projects.filter_map(|project| project.spending);
    let this_month: Usd = spending.map(|used| used.this_month).sum();
    html! {
        dl.figures {
            div { dt { (needs_a_person(context)) } dd { (count(|client| client.needs_you.len() + client.held.len())) } }
            div { dt { "Under way" } dd { (count(|client| client.running.len())) } }
            div { dt { "Alerts firing" } dd { (count(|client| client.alerts.len())) } }
            @if context.board.shows_costs() {
                div { dt { "Projects this month" } dd { (this_month) } }
            }
        }
    }
}

fn card(context: &RequestContext, name: Option<&Name>, client: &ClientSummary<'_>) -> Markup {
    html! {
        section.card.bad[!client.alerts.is_empty() || !client.held.is_empty()] {
            h2 {
                @if let Some(name) = name {
                    a.title href=(address_with_query("/", &[("client", name)])) { (name) }
                } @else {
                    "No client"
                }
            }
            @if let Some(used) = client.spending { (meters(used)) }
            (task_list("Alerts firing", &client.alerts))
            (held_list(&client.held))
            (task_list(needs_a_person(context), &client.needs_you))
            (task_list("Under way", &client.running))
            @if !client.projects.is_empty() { (project_table(context, client)) }
            @if !client.targets.is_empty() {
                h3 { "Targets" }
                ul.plain {
                    @for (name, execution) in &client.targets { (target_item(name, *execution)) }
                }
            }
        }
    }
}

fn meters(used: &BudgetUse) -> Markup {
    let meter = |period: &str, spent: Usd, limit: Option<Usd>| {
        budget_meter(period, &spent.to_string(), spent, limit)
    };
    html! {
        @if used.budget.day.is_some() { (meter("Today", used.today, used.budget.day)) }
        (meter("This month", used.this_month, used.budget.month))
        @if let Some(limit) = used.budget.runs {
            p.budget { "Runs today" span { (used.runs_today) " of " (limit) } }
        }
        @if let Some(hold) = used.hold() { p.notice { (sentence(&hold.to_string())) } }
    }
}

fn task_list(heading: &str, tasks: &[&TaskStatus]) -> Markup {
    html! {
        @if !tasks.is_empty() {
            h3 { (heading) " " span.count { (tasks.len()) } }
            ul.plain {
                @for task in tasks.iter().take(MAX_TASKS_SHOWN) { (task_item(task)) }
                @if tasks.len() > MAX_TASKS_SHOWN {
                    li.muted { "and " (tasks.len() - MAX_TASKS_SHOWN) " more, on the board" }
                }
            }
        }
    }
}

fn held_list(executions: &[&Execution]) -> Markup {
    html! {
        @if !executions.is_empty() {
            h3 { "Held in production " span.count { (executions.len()) } }
            ul.plain {
                @for execution in executions {
                    li {
                        (execution_link(execution))
                        @if let Some(reason) = execution_reason(execution) {
                            " " span.muted { (sentence(&text::short(&reason, MAX_HOLD_CHARS))) }
                        }
                    }
                }
            }
        }
    }
}

fn execution_link(execution: &Execution) -> Markup {
    html! {
        (pill(execution.progress.state.word())) " "
        a href={ "/production/" (execution.id()) } { (text::short(&execution.entry.line, 120)) }
    }
}

fn task_item(task: &TaskStatus) -> Markup {
    let id = &task.facts.id;
    let address = if task.state == State::Review {
        format!("/review?task={id}")
    } else {
        format!("/tasks/{id}")
    };
    html! {
        li {
            (pill(task.state.word())) " "
            a.title href=(address) { (text::short(task.facts.title(), 120)) }
            @if let Some(project) = &task.facts.project { " " span.muted { (project.name) } }
        }
    }
}

fn project_table(context: &RequestContext, client: &ClientSummary<'_>) -> Markup {
    html! {
        div.wide {
            table {
                thead {
                    tr {
                        th { "Project" } th { (needs_a_person(context)) } th { "Under way" } th { "To come" }
                        th { "Proposed" } th { @if context.board.shows_costs() { "This month" } }
                    }
                }
                tbody { @for (name, project) in &client.projects { (project_row(*name, project)) } }
            }
        }
        @for (name, project) in &client.projects {
            @for hold in &project.holds {
                p.notice.bad {
                    span {
                        @if let Some(name) = name { strong { (name) } ": " }
                        (sentence(&text::short(hold, MAX_HOLD_CHARS)))
                    }
                }
            }
        }
    }
}

fn project_row(name: Option<&Name>, project: &ProjectSummary<'_>) -> Markup {
    html! {
        tr {
            td {
                @if let Some(name) = name {
                    a href=(address_with_query("/", &[("project", name)])) { (name) }
                } @else {
                    "The control repo"
                }
            }
            td { (project.needs_you) }
            td { (project.under_way) }
            td { (project.to_come) }
            td { (project.proposed) }
            td {
                @if let Some(used) = project.spending {
                    (used.this_month)
                    @if let Some(limit) = used.budget.month { " of " (limit) }
                }
            }
        }
    }
}

fn target_item(name: &Name, execution: Option<&Execution>) -> Markup {
    html! {
        li {
            a.title href={ "/production#target-" (name) } { (name) } " "
            @if let Some(execution) = execution {
                (execution_link(execution))
            } @else {
                span.muted { "Nothing has run here." }
            }
        }
    }
}
