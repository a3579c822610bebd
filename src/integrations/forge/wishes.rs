//! What each task's pull request should say. All that an agent wrote goes in code blocks, where it is inert.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::{Evidence, PushedWork, SecondOpinion, TaskReview};
use crate::base::text::{self, fenced};
use crate::gate::RunsEntry;
use crate::git::closing;
use crate::model::names::{Sha, TaskId};
use crate::model::records::Check;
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
    /// For the tasks in review, and those whose pull requests are being followed.
    pub fn wishes(
        &mut self,
        control: &ControlRepo,
        board: &Board,
        mask: &Mask,
        with_pulls: &[&str],
    ) -> Result<Vec<DesiredPullRequest>> {
        let (mut earlier, mut wishes) = (std::mem::take(&mut self.0), Vec::new());
        let mut tasks: Vec<&TaskStatus> = board.tasks.iter().collect();
        tasks.retain(|task| task.state == State::Review);
        for id in with_pulls {
            if let Some(task) = board.get(id)?
                && task.state != State::Review
            {
                tasks.push(task);
            }
        }
        for card in tasks {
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
                    "{head} {} {} {} {opinion:?} {}",
                    board.trunk.approved.commit,
                    card.reason_text(),
                    run.number,
                    source.title()
                )]);
                let page = match earlier
                    .remove(&source.id)
                    .filter(|(known, _)| *known == stamp)
                {
                    Some((_, page)) => Some(page),
                    None if is_pushed || !end.findings.is_empty() => {
                        let pushed = PushedWork {
                            run,
                            head,
                            is_latest: is_pushed,
                        };
                        page(control, board, card, pushed, mask).ok().map(Arc::new)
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
        Some(awaiting) if awaiting.is_under_way() => {
            " It is approved, and production is to come.".into()
        }
        Some(awaiting) => format!(
            " It is approved, and needs you:\n\n{}",
            fenced("text", &awaiting.to_string())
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

fn page(
    control: &ControlRepo,
    board: &Board,
    task: &TaskStatus,
    pushed: PushedWork<'_>,
    mask: &Mask,
) -> Result<Page> {
    let review = TaskReview::of_pushed(control, board, task, pushed, mask)?;
    let work = &review.work;
    let id = &task.facts.id;
    let mut body = Body {
        text: format!("Task `{id}`"),
        id,
        mask,
    };
    if let Some(evidence) = &review.evidence {
        body.text += &format!(" · `{}` · {}", evidence.authorship(), evidence.cost);
    }
    body.text += "\n";
    let findings = work.findings.iter().map(|finding| {
        let line = format!("{}: {} {}", finding.rule, finding.path, finding.message);
        text::line(&line) + "\n"
    });
    body.add_section("Policy findings", &findings.collect::<String>());
    if !pushed.is_latest {
        let unpushed = format!(
            "Run {} has policy findings, so it was not pushed. This is the work before it.",
            pushed.run.number
        );
        body.add_section("State", &unpushed);
    } else if let Some(remark) = review.remark() {
        body.add_section("State", &remark.to_string());
    }
    if let Some(evidence) = &review.evidence {
        body.add_evidence(evidence);
    }
    for entry in &work.runs {
        body.add_section("Once approved, it runs", &code(entry, board));
    }
    let receipt = pushed
        .run
        .receipt
        .iter()
        .map(|document| format!("{} {}\n", document.blob.short(), text::line(&document.path)));
    body.add_section("It was given to read", &receipt.collect::<String>());
    body.text += "\n";
    if work.runs.is_empty() {
        body.text += "It runs nothing against production. ";
    }
    body.text += &format!(
        "Request changes for another run, or close this to cancel the task. \
         `agentlab approve {id}` merges and signs; after the merge button, production awaits \
         `agentlab approve --trunk`.\n"
    );
    // A title has no code spans, and `@name` or `fixes #1` in one would be acted on.
    let title = text::short(&mask.apply(task.facts.title()), 200)
        .replace('@', "＠")
        .replace('#', "＃");
    Ok(Page {
        branch: pushed.run.branch.clone(),
        head: pushed.head,
        title: closing::disarm(&title),
        body: body.text,
        findings: work.findings.len(),
    })
}

/// The description of a pull request, as it is being written.
struct Body<'a> {
    text: String,
    id: &'a TaskId,
    mask: &'a Mask,
}

impl Body<'_> {
    /// A section with no content is left out.
    fn add_section(&mut self, heading: &str, content: &str) {
        if content.is_empty() {
            return;
        }
        // A squash copies this into a commit message, where a fence means nothing.
        let mut quoted = fenced("text", &closing::disarm(&self.mask.apply(content)));
        if self.text.len() + quoted.len() >= MAX_LENGTH {
            let id = self.id;
            quoted = format!("This is too long to show here; `agentlab review {id}` has it.\n");
        }
        self.text += &format!("\n### {heading}\n\n{quoted}");
    }

    fn add_evidence(&mut self, evidence: &Evidence<'_>) {
        let outdated = evidence.outdated_note();
        self.add_section("The agent says", evidence.summary.unwrap_or_default());
        let checks: String = evidence.checks.iter().map(describe_check).collect();
        self.add_section(&format!("Checks{outdated}"), &checks);
        let left: String = evidence
            .left_behind
            .iter()
            .flat_map(|left| &left.items)
            .map(|item| text::line(&item.description) + "\n")
            .collect();
        self.add_section("Not on the branch", &left);
        if let SecondOpinion::Begun(opinion) = &evidence.second_opinion
            && let Some(summary) = opinion.summary
        {
            self.add_section(
                &format!("A second opinion, as advice{outdated}"),
                &format!("{} {}\n\n{summary}", opinion.agent, opinion.outcome),
            );
        }
    }
}

fn describe_check(check: &Check) -> String {
    let name = &check.name;
    let output = text::quoted(&check.output);
    match check.passed {
        Some(true) => format!("passed   {name}\n"),
        Some(false) if check.fails_on_trunk => {
            format!("FAILED   {name} (it fails on trunk too)\n{output}")
        }
        Some(false) => format!("FAILED   {name}\n{output}"),
        None => format!("not run  {name}\n"),
    }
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
