//! Approving, for the terminal and the console alike.
//!
//! An [`ApprovalPreview`] is what a person is shown. Its checks give a [`ReadyToSign`], which an
//! SSH key or a passkey signs, and which is the only way that this program publishes an approval.

mod action;
mod batch;
mod checks;
pub mod combination;
mod endorse;
mod passkey;
mod projects;
mod sign;
mod timing;
mod tree;
mod undo;
mod warnings;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, bail};

use self::action::Additions;
use self::projects::ProjectDiff;
use self::tree::ProposedTree;
use crate::app::board::{Board, Execution, Trunk, lost_approvals};
use crate::app::control_repo::ControlRepo;
use crate::app::review::previews::{self, TargetPreview};
use crate::app::review::unseen::{self, NamedChanges};
use crate::base::{clock, text};
use crate::gate::{Adjustments, ApprovalDraft, Approved};
use crate::git::{Change, Repo};
use crate::model::halt::Halt;
use crate::model::names::{Name, Sha, TaskId};
use crate::model::progress::Stage;
use crate::model::reasons::TaskReason;
use crate::model::records::{Finding, Rule};
use crate::model::task_status::TaskStatus;

pub use action::Action;
pub use batch::{Batch, LeftOut, bottom_first};
pub use checks::{check_only_tasks_changed, check_trunk_is_approved, find_recent_approval};
pub use passkey::PasskeySignature;
pub use projects::{Deploy, ProjectChoices, ProjectsPreview, fetch_projects};
pub use sign::ReadyToSign;

/// What a person asks to approve.
pub struct ApprovalRequest<'a, 'b> {
    pub action: Action<'a>,
    /// The tasks whose branches to merge. With none, the approval covers trunk as it is.
    pub tasks: Vec<&'a TaskStatus>,
    /// The plans and `on_change` commands to run although they have not changed.
    pub rerun: &'b [String],
    /// The plans and `on_change` commands not to run.
    pub skip: &'b [String],
    /// Let what is signed start outside its target's window.
    pub opens_windows: bool,
    pub projects: ProjectChoices<'b>,
}

impl<'a> ApprovalRequest<'a, '_> {
    /// With no branch to merge, and no other choices.
    pub fn of(action: Action<'a>) -> Self {
        Self {
            action,
            tasks: Vec::new(),
            rerun: &[],
            skip: &[],
            opens_windows: false,
            projects: ProjectChoices::default(),
        }
    }
}

/// All that a signature would cover and start.
pub struct ApprovalPreview<'a> {
    pub trunk: &'a Trunk,
    pub action: Action<'a>,
    pub tasks: Vec<&'a TaskStatus>,
    /// Trunk's head, and then that of each branch which is merged.
    pub parents: Vec<Sha>,
    pub message: String,
    pub draft: ApprovalDraft,
    /// What agents have done to task files. Those need no approval, so the draft leaves them out.
    task_changes: Vec<Change>,
    pub projects: ProjectsPreview,
    /// What else of the control repo the signature lets run, or puts on a target.
    other_changes: Vec<NamedChanges>,
    pub previews: Vec<TargetPreview>,
    /// For an endorsement, the targets on which its approval waits.
    endorsed_targets: Vec<Name>,
    pub findings: Vec<Finding>,
    /// Those of `tasks` whose own work has findings.
    tasks_with_findings: Vec<TaskId>,
    /// A commit with all the merged branches, for the checks to run on.
    combined: Sha,
    /// The same for each project.
    combined_code: HashMap<Name, Sha>,
    /// A digest of what it changes, apart from task files.
    content: String,
    pub warnings: Vec<String>,
    /// What earlier approvals have left unsettled, and this one does not skip.
    pub unsettled: Vec<&'a Execution>,
    /// The lines of `draft.runs`.
    run_lines: HashSet<String>,
}

impl<'a> ApprovalPreview<'a> {
    pub fn new(
        control: &ControlRepo,
        board: &'a Board,
        request: &ApprovalRequest<'a, '_>,
    ) -> Result<Self> {
        let trunk = &board.trunk;
        if let Some(halt @ Halt::Rewound(_)) = &trunk.halt {
            bail!("{halt}");
        }
        if let Action::Endorse(approval) = request.action {
            return Self::of_endorsement(control, board, approval);
        }
        let ProposedTree {
            tree,
            combined,
            combined_code,
            merged_heads,
            mut task_changes,
            mut findings,
            mut tasks_with_findings,
        } = ProposedTree::new(control, board, &request.tasks)?;
        let mut additions = Additions::of(control, board, request, tree)?;
        findings.append(&mut additions.findings);
        let (mut projects, tree) =
            ProjectsPreview::with_deliveries(control, board, &request.tasks, additions.tree)?;
        for delivery in &projects.deliveries {
            delivery.add_findings_to(&mut findings);
            if !delivery.work.findings.is_empty() && !tasks_with_findings.contains(&delivery.task) {
                tasks_with_findings.push(delivery.task.clone());
            }
        }

        let mut unsettled: Vec<&Execution> = board
            .executions
            .iter()
            .filter(|execution| !execution.is_settled())
            .collect();
        let mut adjustments = adjustments(board, request, &unsettled);
        adjustments.rerun.append(&mut additions.rerun);
        adjustments.skip.append(&mut additions.skip);
        projects.replace_waiting_plans(&control.repo, board, tree, &mut adjustments)?;
        let mut draft = ApprovalDraft::new(&control.repo, &control.chain, tree, &adjustments)?;
        let mut skipped_repeats = skip_repeats(control, board, &draft, &mut adjustments)?;
        skipped_repeats.extend(undo::skip_restored_plans(
            &additions.reverted,
            &draft,
            &mut adjustments,
        ));
        if !skipped_repeats.is_empty() {
            draft = ApprovalDraft::new(&control.repo, &control.chain, tree, &adjustments)?;
        }
        projects.complete(control, board, request, &mut draft)?;
        additions.complete(&mut draft, request.opens_windows, &unsettled)?;
        timing::check(board, &draft, clock::now())?;
        unsettled.retain(|execution| !draft.skips.contains(&execution.entry.line));
        task_changes.retain(|change| {
            trunk.approved.needs_no_approval(change) && draft.config.is_task_path(&change.path)
        });
        replace_plan_findings(&mut findings, &draft);

        let unfetched = control.repo.external_refusal(tree, tree, &draft.config)?;
        if let Some(cause) = unfetched
            && !draft.runs.is_empty()
        {
            bail!("its plans cannot run: {cause}");
        }

        let mut parents = vec![trunk.head];
        parents.extend(merged_heads);
        let mut warnings = warnings::collect(control, trunk, request, &draft)?;
        warnings.append(&mut additions.warnings);
        warnings.extend(skipped_repeats);
        warnings.append(&mut projects.warnings);
        let mut other_changes = additions.other_changes;
        other_changes.extend(unseen_changes(control, board, &draft, &trunk.approved)?);
        let mut previews = Vec::new();
        for task in &request.tasks {
            previews.extend(previews::of_task(control, board, task)?);
        }
        Ok(Self {
            trunk,
            action: request.action,
            other_changes,
            previews,
            endorsed_targets: Vec::new(),
            tasks: request.tasks.clone(),
            tasks_with_findings,
            combined,
            combined_code,
            content: checks::content_digest(&control.repo, control.chain.current(), tree)?,
            parents,
            message: draft.message(&additions.subject),
            run_lines: draft.runs.iter().map(|entry| entry.line.clone()).collect(),
            draft,
            task_changes,
            projects,
            findings,
            warnings,
            unsettled,
        })
    }

    /// Whether there is nothing to approve.
    pub fn is_empty(&self) -> bool {
        let joins_fork = self.draft.since.len() != 1;
        self.merged_heads().is_empty()
            && self.draft.changes.is_empty()
            && self.draft.runs.is_empty()
            && self.draft.skips.is_empty()
            && self.draft.projects.is_empty()
            && !self.draft.targets.allows_anything()
            && !matches!(self.action, Action::Endorse(_))
            && !joins_fork
    }

    pub fn merged_heads(&self) -> &[Sha] {
        &self.parents[1..]
    }

    /// The approval that [`Self::changes`] lead from.
    pub fn previous(&self) -> Sha {
        match (self.action, self.draft.since.first()) {
            (Action::Endorse(_), Some(first)) => *first,
            _ => self.trunk.approved.commit,
        }
    }

    /// Every change whose diff the signer must be shown.
    pub fn changes(&self) -> Vec<Change> {
        [&self.draft.changes[..], &self.task_changes].concat()
    }

    /// The diffs that the signer must be shown beside [`Self::changes`].
    pub fn other_diffs<'s>(&'s self, repo: &'s Repo) -> Vec<ProjectDiff<'s>> {
        let mut diffs = self.projects.diffs();
        for other in &self.other_changes {
            diffs.push(ProjectDiff {
                heading: other.heading.clone(),
                project: None,
                repo,
                changes: &other.changes,
            });
        }
        diffs
    }

    /// Each `preview` command that it starts, in a sentence with all that the command gets.
    pub fn describe_preview_commands(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for line in &self.draft.targets.previews {
            if let Some(target) = self.draft.config.targets.get(&line.target)
                && let Some(preview) = &target.preview
            {
                let reach = preview.sandbox(target).reach();
                sentences.push(format!(
                    "`{}` on {} {reach}",
                    preview.run.trim(),
                    line.target
                ));
            }
        }
        sentences
    }

    /// The heading over the list of what it runs.
    pub fn heading(&self) -> &'static str {
        if !self.draft.runs.is_empty() || !self.draft.targets.previews.is_empty() {
            "This approval runs"
        } else if self.release_notice().is_some() {
            "This approval runs nothing new"
        } else {
            "This approval runs nothing"
        }
    }

    /// Names what a failure is holding, which starts once that failure is skipped or mended.
    pub fn release_notice(&self) -> Option<String> {
        let opens = &self.draft.targets.opens;
        if self.draft.skips.is_empty() && self.draft.runs.is_empty() && opens.is_empty() {
            return None;
        }
        let held = self.unsettled.iter().filter(|earlier| {
            let is_opened = earlier
                .entry
                .target()
                .is_some_and(|target| opens.contains(target));
            earlier.progress.state == Stage::Pending && (!earlier.is_coming || is_opened)
        });
        let held = text::some_of(held.map(|earlier| &*earlier.entry.line));
        if held.is_empty() {
            return None;
        }
        Some(format!(
            "It may also release what earlier approvals left waiting: {held}"
        ))
    }

    /// Whether it runs the plan or the `on_change` of this name.
    pub fn runs(&self, line: &str) -> bool {
        self.run_lines.contains(line)
    }

    /// Whether it runs a new version of a plan that is still waiting, so that both would run.
    pub fn repeats(&self, earlier: &Execution) -> bool {
        earlier.progress.state == Stage::Pending
            && earlier.entry.work.is_ok()
            && earlier.entry.is_plan()
            && !earlier.entry.repeats()
            && self.runs(&earlier.entry.line)
    }
}

/// What its targets would get, or would be open to, from approvals up to `previous`.
fn unseen_changes(
    control: &ControlRepo,
    board: &Board,
    draft: &ApprovalDraft,
    previous: &Arc<Approved>,
) -> Result<Vec<NamedChanges>> {
    let repo = &control.repo;
    let mut targets = draft.targets.named();
    targets.extend(
        draft
            .runs
            .iter()
            .filter_map(|entry| entry.target().cloned()),
    );
    if draft.changes_rules() {
        targets.extend(previous.config.targets.keys().cloned());
    }
    let mut all = unseen::lacking(repo, board, &draft.runs, previous, draft.tree)?;
    all.extend(unseen::other_files(
        repo,
        &control.chain,
        &draft.runs,
        previous,
    )?);
    all.extend(unseen::without_quorum(
        repo,
        &control.chain,
        &targets,
        previous,
    )?);
    Ok(all)
}

/// The person's choices, with what the gate needs to know of earlier approvals to judge them.
fn adjustments(
    board: &Board,
    request: &ApprovalRequest<'_, '_>,
    unsettled: &[&Execution],
) -> Adjustments {
    let mut adjustments = Adjustments {
        rerun: request.rerun.into(),
        skip: request.skip.into(),
        ..Adjustments::default()
    };
    for execution in unsettled {
        let line = &execution.entry.line;
        adjustments.unsettled.push(line.clone());
        if execution.progress.state == Stage::Pending {
            let approval = execution.approval.commit;
            adjustments.pending.push((approval, line.clone()));
        }
    }
    // A plan that repeats can be stopped between two of its slots.
    for execution in board
        .executions
        .iter()
        .filter(|one| one.next_slot.is_some())
    {
        adjustments.unsettled.push(execution.entry.line.clone());
    }
    for task in &board.tasks {
        if matches!(task.reason, Some(TaskReason::Merged(_)))
            && let Some(landing) = &task.facts.landing
        {
            for landing in landing.unsettled() {
                adjustments.unsettled.extend_from_slice(&landing.brings);
            }
        }
    }
    adjustments
}

/// Skips each plan that has already run under a lost approval, unless its rerun is asked for.
///
/// Returns a warning for each.
fn skip_repeats(
    control: &ControlRepo,
    board: &Board,
    draft: &ApprovalDraft,
    adjustments: &mut Adjustments,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for entry in &draft.runs {
        let line = &entry.line;
        if adjustments.asks_to_rerun(line, &draft.config) {
            continue;
        }
        if let Some(record) = lost_approvals::repeated_by(control, board, entry)? {
            warnings.push(format!(
                "{line} is skipped: it has already been run ({}) under the approval {}, which \
                 trunk no longer has. To run it again: --rerun {line}",
                record.progress.state,
                record.approval.short()
            ));
            adjustments.skip.push(line.clone());
        }
    }
    Ok(warnings)
}

/// A branch's plans were judged by the config in force, but they run under the draft's config.
fn replace_plan_findings(findings: &mut Vec<Finding>, draft: &ApprovalDraft) {
    findings.retain(|finding| finding.rule != Rule::Plan);
    for entry in &draft.broken {
        if let Err(cause) = &entry.work {
            findings.push(Finding {
                rule: Rule::Plan,
                path: entry.line.clone(),
                message: cause.to_string(),
            });
        }
    }
}
