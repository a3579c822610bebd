//! What is still open from a task's own earlier runs: questions, faults and a second opinion.

use std::fmt::{self, Write};

use super::quote_start_of;
use crate::base::text;
use crate::model::names::Sha;
use crate::model::records::{End, Outcome, Run};
use crate::model::task::Task;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::TaskStatus;

const MAX_FINDINGS: usize = 50;

const QUESTIONS_INTRODUCTION: &str = "\n# Questions from earlier runs\n\n\
    The operator's replies are in the task. One that ends with a question's number replies to \
    that question alone, whatever their order.\n";

/// `start` is the commit that the new run begins on.
pub fn add(briefing: &mut String, status: &TaskStatus, task: &Task, start: Sha) -> fmt::Result {
    let facts = &status.facts;
    let runs = runs_since_landing(facts);
    add_questions(briefing, status, runs)?;
    if facts.work.is_none() {
        return Ok(());
    }
    if let Some((run, end)) = last_finished(runs) {
        add_faults(briefing, task, run, end)?;
        add_second_opinion(briefing, facts, start)?;
    }
    Ok(())
}

fn runs_since_landing(facts: &TaskFacts) -> &[Run] {
    let landed = facts.landing.as_ref().map_or(0, |landing| landing.run);
    facts.runs().get(landed..).unwrap_or_default()
}

fn last_finished(runs: &[Run]) -> Option<(&Run, &End)> {
    let mut newest_first = runs.iter().rev();
    newest_first.find_map(|run| Some((run, run.ended(Outcome::Finished)?)))
}

fn add_questions(briefing: &mut String, status: &TaskStatus, runs: &[Run]) -> fmt::Result {
    let mut questions = status.questions();
    questions.retain(|question| runs.iter().any(|run| run.number == question.run));
    if !questions.is_empty() {
        *briefing += QUESTIONS_INTRODUCTION;
    }
    for question in questions {
        let quoted = text::quoted(question.text);
        write!(briefing, "\nQuestion {}:\n\n{quoted}", question.number)?;
    }
    Ok(())
}

/// Adds the policy findings of a run, and the checks that it broke.
fn add_faults(briefing: &mut String, task: &Task, run: &Run, end: &End) -> fmt::Result {
    if end.findings.is_empty() && end.broken_checks().next().is_none() {
        return Ok(());
    }
    let is_task_unchanged = run.key == task.key;
    let instruction = if is_task_unchanged {
        "Put these right"
    } else {
        "Put these right too, unless the task says otherwise"
    };
    writeln!(
        briefing,
        "\n# Sent back\n\n\
         Run {} left these faults. {instruction}. Never weaken a check to pass it.\n",
        run.number
    )?;
    for finding in end.findings.iter().take(MAX_FINDINGS) {
        let line = format!("{}: {} {}", finding.rule, finding.path, finding.message);
        writeln!(briefing, "- {}", text::line(&line))?;
    }
    for check in end.broken_checks() {
        write!(
            briefing,
            "\nThe check `{}` failed. Its output ends:\n\n{}",
            check.name,
            text::quoted(&check.output)
        )?;
    }
    Ok(())
}

/// An opinion is passed on only if it is of the commit that the new run begins on.
fn add_second_opinion(briefing: &mut String, facts: &TaskFacts, start: Sha) -> fmt::Result {
    if let Some(opinion) = facts.opinion()
        && opinion.start == start
        && let Some(end) = opinion.ended(Outcome::Answered)
        && let Some(summary) = &end.summary
    {
        write!(
            briefing,
            "\n# A second opinion\n\n{} read the branch. This is advice, not the task.\n\n{}",
            opinion.agent,
            quote_start_of(summary)
        )?;
    }
    Ok(())
}
