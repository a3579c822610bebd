//! The title and description of a pull request. All that an agent wrote goes in code blocks, where
//! it is inert.

use anyhow::Result;

use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::terms;
use crate::app::review::{Evidence, PushedWork, SecondOpinion, TaskReview};
use crate::base::text::{self, fenced};
use crate::gate::RunsEntry;
use crate::git::closing;
use crate::model::names::{Sha, TaskId};
use crate::model::records::Check;
use crate::model::task_status::TaskStatus;
use crate::store::mask::Mask;

/// GitHub takes 65,536 characters.
const MAX_LENGTH: usize = 60_000;

pub struct Page {
    pub branch: String,
    pub head: Sha,
    pub title: String,
    pub body: String,
    pub findings: usize,
}

pub fn write_page(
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
    for preview in &review.previews {
        let heading = format!("Preview on `{}`: {}", preview.target, preview.word());
        let content = format!("{}\n{}", preview.remark(), preview.output());
        body.add_section(&heading, content.trim_start_matches('\n'));
    }
    for entry in &work.runs {
        body.add_section("Once approved, it runs", &describe_code(entry, board));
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

fn describe_code(entry: &RunsEntry, board: &Board) -> String {
    let Ok(work) = &entry.work else {
        return String::new();
    };
    let reach = board.trunk.approved.config.targets[&work.target].reach();
    let mut description = format!("{} on {} {reach}\n", text::line(&entry.line), work.target);
    for (stage, blocks) in [("step", &work.steps), ("rollback", &work.rollback)] {
        for (block, number) in blocks.iter().zip(1..) {
            description += &format!("\n{stage} {number}\n{}", text::quoted(&block.code));
        }
    }
    for sentence in terms::describe(entry, &board.trunk.approved.config) {
        description += &format!("\n{sentence}");
    }
    description
}
