//! What each task's pull request should say. All that an agent wrote goes in code blocks, where it is inert.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::text::{self, fenced};
use crate::gate::RunsEntry;
use crate::gate::policy::BranchReview;
use crate::git::closing;
use crate::model::names::{Sha, TaskId};
use crate::model::records::{End, Run};
use crate::model::task::Task;
use crate::model::task_status::{State, TaskStatus};
use crate::store::mask::Mask;

/// GitHub takes 65,536 characters.
const MAX_LENGTH: usize = 60_000;

pub struct DesiredPullRequest {
    pub id: TaskId,
    /// How many deleted tasks had that id before it.
    pub generation: usize,
    pub task: Option<Arc<Task>>,
    /// If its work is on the remote, and no run is adding to it.
    pub page: Option<Arc<Page>>,
    pub is_ready: bool,
    pub is_cancelled: bool,
    pub ended_at: Option<Timestamp>,
    pub landed: Option<Landed>,
}

pub struct Page {
    pub branch: String,
    pub head: Sha,
    pub title: String,
    pub body: String,
    pub findings: usize,
}

pub struct Landed {
    pub run: usize,
    pub words: String,
    /// There will be nothing more to say.
    pub is_final: bool,
    /// Trunk has the branch's own commits.
    pub is_merged: bool,
}

/// Each page as last made, with a digest of what it was made from.
#[derive(Default)]
pub struct Pages(HashMap<TaskId, (String, Arc<Page>)>);

impl Pages {
    /// For the tasks in review, and those that `has_pull`.
    pub fn wishes(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        mask: &Mask,
        has_pull: impl Fn(&str) -> bool,
    ) -> Result<Vec<DesiredPullRequest>> {
        let (mut earlier, mut wishes) = (std::mem::take(&mut self.0), Vec::new());
        for card in board
            .cards
            .iter()
            .filter(|card| card.state == State::Review || has_pull(&card.facts.id))
        {
            let (source, repo) = (&card.facts, &control.repo);
            let mut is_pushed = false;
            if let Some(((branch, tip), (run, end))) =
                source.work.as_ref().zip(source.work_so_far())
                && let Some(head) = repo
                    .remote_branch(branch)
                    .filter(|_| source.open_run().is_none())
            {
                is_pushed = repo.contains(head, *tip)?;
                let opinion = source.opinion().map(|opinion| opinion.end.is_some());
                let stamp = text::digest([format!(
                    "{head} {} {:?} {} {opinion:?} {}",
                    board.trunk.approved.commit,
                    card.reason,
                    run.number,
                    source.title()
                )]);
                let page = match earlier
                    .remove(&source.id)
                    .filter(|(known, _)| *known == stamp)
                {
                    Some((_, page)) => Some(page),
                    None if is_pushed || !end.findings.is_empty() => {
                        page(control, board, card, (run, end), (head, is_pushed), mask)
                            .ok()
                            .map(Arc::new)
                    }
                    None => None,
                };
                self.0
                    .extend(page.map(|page| (source.id.clone(), (stamp, page))));
            }
            wishes.push(DesiredPullRequest {
                id: source.id.clone(),
                generation: source.generation(),
                task: source.task.clone().ok(),
                page: self.0.get(&source.id).map(|(_, page)| page.clone()),
                is_ready: card.state == State::Review && is_pushed,
                is_cancelled: card.state >= State::Cancelled && !source.has_landed(),
                ended_at: source.work_so_far().map(|(_, end)| end.at),
                landed: landed(control, board, card)?,
            });
        }
        Ok(wishes)
    }
}

impl DesiredPullRequest {
    /// Changes whenever there is something new to write.
    pub fn stamp(&self) -> String {
        let page = self
            .page
            .as_ref()
            .map(|page| text::digest([&page.title, &page.body]));
        let landed = self
            .landed
            .as_ref()
            .map(|landed| (landed.run, &landed.words));
        format!(
            "{} {} {page:?} {} {} {landed:?}",
            self.id, self.generation, self.is_ready, self.is_cancelled
        )
    }
}

fn landed(control: &ControlRepo, board: &Board, card: &TaskStatus) -> Result<Option<Landed>> {
    let Some(landing) = &card.facts.landing else {
        return Ok(None);
    };
    let (trunk, repo) = (&board.trunk, &control.repo);
    let is_approved = repo.contains(trunk.approved.commit, landing.commit)?;
    let rest = match &card.facts.awaiting {
        Some(_) if !is_approved => {
            " Production awaits `agentlab approve --trunk`: merging runs nothing.".into()
        }
        None if !is_approved => " It runs nothing, and awaits `agentlab approve --trunk`.".into(),
        Some(reason) if reason.contains(" is pending") || reason.contains(" is running") => {
            " It is approved, and production is to come.".into()
        }
        Some(reason) => format!(
            " It is approved, and needs you:\n\n{}",
            fenced("text", reason)
        ),
        None if landing.brings.is_empty() => " It is approved.".into(),
        None => " It is approved, and nothing that it brings is left to run.".to_owned(),
    };
    Ok(Some(Landed {
        run: landing.run,
        words: format!("This landed as {}.{}", landing.commit, rest.trim_end()),
        is_final: is_approved && landing.done,
        is_merged: repo.contains(trunk.head, landing.head)?,
    }))
}

/// Of `head`, which the remote has. Later work may hold a secret, and must not be quoted.
fn page(
    control: &ControlRepo,
    board: &Board,
    card: &TaskStatus,
    (run, end): (&Run, &End),
    (head, is_latest): (Sha, bool),
    mask: &Mask,
) -> Result<Page> {
    let (source, config) = (&card.facts, &board.trunk.approved.config);
    let (id, work) = (
        &source.id,
        BranchReview::new(
            &control.repo,
            (config, mask),
            &run.agent,
            &source.id,
            board.trunk.head,
            head,
        )?,
    );
    let cost = Some(control.usage_of_task(&card.facts).describe())
        .filter(|cost| !cost.is_empty())
        .unwrap_or("no model calls".into());
    let mut body = format!(
        "Task `{id}` · {} · last by `{}` · {cost}\n",
        text::count(source.runs().len(), "run"),
        run.agent
    );
    let mut section = |heading: &str, words: String| {
        // A squash copies this into a commit message, where a fence means nothing.
        let quoted = fenced("text", &closing::disarm(&mask.apply(&words)));
        body += &match body.len() + quoted.len() < MAX_LENGTH {
            _ if words.is_empty() => String::new(),
            true => format!("\n### {heading}\n\n{quoted}"),
            false => {
                format!(
                    "\n### {heading}\n\nThis is too long to show here; `agentlab review {id}` has it.\n"
                )
            }
        };
    };
    let findings = work.findings.iter().map(|finding| {
        text::line(&format!(
            "{}: {} {}",
            finding.rule, finding.path, finding.message
        )) + "\n"
    });
    section("Policy findings", findings.collect());
    let unpushed = (!is_latest).then(|| {
        format!(
            "Run {} has policy findings, so it was not pushed. This is the work before it.",
            run.number
        )
    });
    section(
        "State",
        unpushed
            .or(card
                .reason
                .clone()
                .filter(|reason| !reason.starts_with("ready:")))
            .unwrap_or_default(),
    );
    section(
        "The agent says",
        end.summary
            .clone()
            .filter(|_| is_latest)
            .unwrap_or_default(),
    );
    let checks = end
        .checks
        .iter()
        .filter(|_| is_latest)
        .map(|check| match check.passed {
            Some(true) => format!("passed   {}\n", check.name),
            Some(false) if check.fails_on_trunk => {
                format!(
                    "FAILED   {} (it fails on trunk too)\n{}",
                    check.name,
                    text::quoted(&check.output)
                )
            }
            Some(false) => format!("FAILED   {}\n{}", check.name, text::quoted(&check.output)),
            None => format!("not run  {}\n", check.name),
        });
    section("Checks", checks.collect());
    let left = source
        .left_behind()
        .into_iter()
        .filter(|left| is_latest || left.run < run.number);
    let left = left
        .flat_map(|left| left.items)
        .map(|item| text::line(&item.description) + "\n");
    section("Not on the branch", left.collect());
    let opinion = source
        .opinion()
        .filter(|_| is_latest)
        .and_then(|opinion| opinion.end.as_ref()?.summary.clone());
    section("A second opinion, as advice", opinion.unwrap_or_default());
    work.runs
        .iter()
        .for_each(|entry| section("Once approved, it runs", code(entry, board)));
    let receipt = run
        .receipt
        .iter()
        .map(|document| format!("{} {}\n", document.blob.short(), text::line(&document.path)));
    section("It was given to read", receipt.collect());
    body += &format!(
        "\n{}Request changes for another run, or close this to cancel the task. `agentlab approve {id}` merges and signs; \
         after the merge button, production awaits `agentlab approve --trunk`.\n",
        if work.runs.is_empty() {
            "It runs nothing against production. "
        } else {
            ""
        }
    );
    // A title has no code spans, and `@name` or `fixes #1` in one would be acted on.
    let title = text::short(&mask.apply(source.title()), 200)
        .replace('@', "＠")
        .replace('#', "＃");
    let title = closing::disarm(&title);
    Ok(Page {
        branch: run.branch.clone(),
        head,
        title,
        body,
        findings: work.findings.len(),
    })
}

fn code(entry: &RunsEntry, board: &Board) -> String {
    let Ok(work) = &entry.work else {
        return String::new();
    };
    let reach = board.trunk.approved.config.targets[&work.target].reach();
    let stages = [("step", &work.steps), ("rollback", &work.rollback)].into_iter();
    let blocks = stages.flat_map(|(stage, blocks)| {
        blocks.iter().zip(1..).map(move |(block, number)| {
            format!("\n{stage} {number}\n{}", text::quoted(&block.code))
        })
    });
    format!(
        "{} on {} {reach}\n{}",
        text::line(&entry.line),
        work.target,
        blocks.collect::<String>()
    )
}
