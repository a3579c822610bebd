//! Each agent: what it is doing, what holds it, what it spends, and its intake folder.

mod budgets;
mod intake;
mod spending;

use anyhow::Result;
use maud::{Markup, html};

pub(super) use self::budgets::usage_during;
use super::components::{
    action_button, code_block, form_status, join_details, pill, sentence, time,
};
use super::{Page, Tab};
use crate::base::text;
use crate::model::names::Name;
use crate::model::reasons::AgentHold;
use crate::model::records::Holds;
use crate::model::spend::CHAT_AGENT;
use crate::model::task_status::TaskStatus;
use crate::web::context::RequestContext;
use crate::web::input::NoInput;

pub fn page(context: &RequestContext, _: NoInput) -> Result<Page> {
    let agents = &context.config().agents;
    let holds = Holds {
        pauses: context.database()?.pauses()?,
        ..Holds::default()
    };
    let is_paused = |name: &Name| holds.pause(name).is_some_and(|pause| pause.paused);
    let content = html! {
        div.heading.live #switch {
            h1 { "Agents" }
            @if context.caller.is_operator() {
                @if agents.keys().all(is_paused) {
                    (action_button("Resume all", "/api/v1/resume"))
                } @else {
                    (action_button("Pause all", "/api/v1/pause"))
                }
            }
        }
        div.cards {
            @for name in agents.keys() { (agent_section(context, name, is_paused(name))) }
            (chat_section(context)?)
        }
        (spending::section(context)?)
    };
    Ok(Page::new(context, Tab::Agents, "Agents", content))
}

fn agent_section(context: &RequestContext, name: &Name, is_paused: bool) -> Markup {
    let agent = &context.config().agents[name].value;
    let availability = &context.board.agents[name];
    let running = running_tasks(context, name);
    let state = if !running.is_empty() {
        "working"
    } else if availability.hold.is_some() {
        "held"
    } else if availability.is_in_preparation {
        "preparing"
    } else {
        "free"
    };
    let may_be_tried_again = matches!(
        availability.hold,
        Some(
            AgentHold::ProviderLimit { .. }
                | AgentHold::NoCredentials(_)
                | AgentHold::WorkspaceFailed(_)
                | AgentHold::BuildFailed(_)
        )
    );
    let runs_today = text::count(availability.runs_today as usize, "run");
    let mut details = vec![agent.kind.to_string()];
    details.extend(agent.model.clone());
    details.push(format!("{runs_today} today"));
    html! {
        section.card {
            div.live #(format!("agent-{name}")) {
                div.heading {
                    h2 { (name) " " (pill(state)) }
                    @if context.caller.is_operator() {
                        @if is_paused || may_be_tried_again { (switch("Resume", "/api/v1/resume", name)) }
                        @if !is_paused { (switch("Pause", "/api/v1/pause", name)) }
                    }
                }
                p.muted { (join_details(details)) }
                @for task in running {
                    @let title = text::short(task.facts.title(), 80);
                    p { "On " a href={ "/tasks/" (task.facts.id) } { (title) } }
                }
                @if let Some(AgentHold::BuildFailed(build)) = &availability.hold {
                    p { (sentence(&build.without_lines())) }
                    (code_block(&build.last_lines.0.join("\n")))
                } @else if let Some(hold) = &availability.hold {
                    p { (sentence(&hold.to_string())) }
                    @if let Some(until) = hold.until() {
                        p {
                            strong { "Back in " (text::roughly(context.now, until)) }
                            ", at " (time(until))
                        }
                    }
                }
                (budgets::meters(context, Some(name)))
            }
            @if agent.mounts.intake.is_some() { (intake::files_and_form(context, name)) }
        }
    }
}

fn chat_section(context: &RequestContext) -> Result<Markup> {
    let sessions = context.database()?.chats()?.len();
    let spender: Name = CHAT_AGENT.parse().map_err(anyhow::Error::msg)?;
    Ok(html! {
        section.card.live #chat-spend {
            h2 { a.title href="/chat" { "Chat" } }
            p.muted { (text::count(sessions, "session")) }
            (budgets::meters(context, Some(&spender)))
        }
    })
}

fn running_tasks<'a>(context: &'a RequestContext, agent: &Name) -> Vec<&'a TaskStatus> {
    let mut running = Vec::new();
    for task in &context.board.tasks {
        let run = task.facts.in_progress();
        if run.is_some_and(|run| run.agent == *agent) {
            running.push(task);
        }
    }
    running
}

fn switch(label: &str, route: &str, agent: &Name) -> Markup {
    html! {
        form.inline method="post" data-post=(route) {
            input type="hidden" name="agent" value=(agent);
            button { (label) }
            (form_status())
        }
    }
}
