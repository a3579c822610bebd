//! An approval as it is put to a person, in the terminal or the console.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use crate::app::board::{Board, Execution, lost_approvals};
use crate::app::briefing::skills;
use crate::app::control_repo::ControlRepo;
use crate::app::submit::requests;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::signers::Signers;
use crate::gate::{Adjustments, ApprovalDraft};
use crate::git::{Change, Merge, UnfetchedPaths};
use crate::model::halt::Halt;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::records::{Finding, Landing};
use crate::model::task::{Status, Task};
use crate::model::task_status::{State, TaskStatus};

pub struct ApprovalPreview<'a> {
    pub card: Option<&'a TaskStatus>,
    /// The branch's head, unless there is nothing to merge.
    pub head: Option<Sha>,
    pub parents: Vec<Sha>,
    pub message: String,
    pub proposal: ApprovalDraft,
    /// What agents have done to task files. Those need no approval, so `proposal.changes` leaves them out.
    pub task_changes: Vec<Change>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    /// What earlier approvals have left unsettled, and this one does not skip.
    pub open: Vec<&'a Execution>,
}

impl<'a> ApprovalPreview<'a> {
    pub fn new(
        control: &ControlRepo,
        board: &'a Board,
        card: Option<&'a TaskStatus>,
        rerun: &[String],
        skip: &[String],
    ) -> Result<Self> {
        let trunk = &board.trunk;
        if let Some(halt @ Halt::Rewound(_)) = &trunk.halt {
            anyhow::bail!("{halt}");
        }
        let Merging {
            head,
            tree,
            mut findings,
        } = merging(control, board, card)?;
        let landed = landed_unapproved(control, board)?;
        let mut task_changes = control.repo.changes(trunk.tree, tree)?;
        for card in &landed {
            // An agent's work needs `--override` however it reached trunk.
            let work = control.contribution(board, card)?;
            findings.extend(work.findings);
            task_changes.extend(work.changes);
        }
        let tree = marked_done(
            control,
            tree,
            card.filter(|_| head.is_some()).into_iter().chain(landed),
        )?;

        let awaited = board
            .cards
            .iter()
            .filter(|card| card.state == State::Merged)
            .flat_map(|card| &card.facts.landing)
            .flat_map(Landing::unsettled);
        let mut open: Vec<&Execution> = board
            .executions
            .iter()
            .filter(|execution| !execution.is_settled())
            .collect();
        let unsettled = open
            .iter()
            .map(|execution| &execution.entry.line)
            .chain(awaited.flat_map(|landing| &landing.brings));
        let pending = open
            .iter()
            .filter(|execution| execution.progress.state == Stage::Pending);
        let pending = pending
            .map(|execution| (execution.approval.commit, execution.entry.line.clone()))
            .collect();
        let mut adjust = Adjustments {
            rerun: rerun.into(),
            skip: skip.into(),
            unsettled: unsettled.cloned().collect(),
            pending,
        };
        let mut proposal = ApprovalDraft::new(&control.repo, &control.chain, tree, &adjust)?;
        let repeats = skip_repeats(control, board, &proposal, &mut adjust)?;
        if !repeats.is_empty() {
            proposal = ApprovalDraft::new(&control.repo, &control.chain, tree, &adjust)?;
        }
        task_changes.retain(|change| {
            trunk.approved.needs_no_approval(change) && proposal.config.is_task_path(&change.path)
        });
        findings.retain(|finding| finding.rule != "plan");
        findings.extend(proposal.broken.iter().filter_map(|entry| {
            Some(Finding {
                rule: "plan".into(),
                path: entry.line.clone(),
                message: entry.work.clone().err()?,
            })
        }));
        let gap = UnfetchedPaths::default()
            .refusal(&control.repo, tree, &proposal.config)?
            .filter(|_| !proposal.runs.is_empty());
        gap.map_or(Ok(()), |gap| {
            Err(anyhow::anyhow!("its plans cannot run: {gap}"))
        })?;

        let subject = match card {
            Some(card) => format!("Approve {}: {}", card.facts.id, card.facts.title()),
            None => format!("Approve {}", trunk.name),
        };
        open.retain(|execution| !proposal.skips.contains(&execution.entry.line));
        Ok(Self {
            card,
            head,
            parents: [trunk.head].into_iter().chain(head).collect(),
            message: proposal.message(&subject),
            warnings: [warnings(control, board, card, &proposal)?, repeats].concat(),
            proposal,
            task_changes,
            findings,
            open,
        })
    }

    pub fn is_empty(&self) -> bool {
        let ApprovalDraft {
            since,
            changes,
            runs,
            skips,
            ..
        } = &self.proposal;
        self.head.is_none()
            && changes.is_empty()
            && runs.is_empty()
            && skips.is_empty()
            && since.len() == 1
    }

    /// It changes with anything that the signature would cover, apart from who signs and when.
    pub fn id(&self) -> String {
        Self::id_of(&self.parents, &self.message)
    }

    /// The id of the offer that a commit with these parents and this message was made from.
    pub fn id_of(parents: &[Sha], message: &str) -> String {
        text::digest(
            parents
                .iter()
                .map(Sha::to_string)
                .chain([message.to_owned()]),
        )
    }

    pub fn heading(&self) -> &'static str {
        match (self.proposal.runs.is_empty(), self.releases()) {
            (true, None) => "This approval runs nothing",
            (true, Some(_)) => "This approval runs nothing new",
            (false, _) => "This approval runs",
        }
    }

    /// What a failure is holding starts once that is skipped or mended.
    pub fn releases(&self) -> Option<String> {
        let is_held =
            |earlier: &&&Execution| earlier.progress.state == Stage::Pending && !earlier.is_coming;
        let held = text::some_of(
            self.open
                .iter()
                .filter(is_held)
                .map(|earlier| &*earlier.entry.line),
        );
        let mends = !self.proposal.skips.is_empty() || !self.proposal.runs.is_empty();
        (mends && !held.is_empty())
            .then(|| format!("It may also release what earlier approvals left waiting: {held}"))
    }

    /// Whether an earlier version of this plan is still waiting, so that both would run.
    pub fn repeats(&self, earlier: &Execution) -> bool {
        earlier.progress.state == Stage::Pending
            && earlier.entry.work.is_ok()
            && earlier.entry.is_plan()
            && self
                .proposal
                .runs
                .iter()
                .any(|entry| entry.line == earlier.entry.line)
    }
}

/// Skips each proposed plan that has run under a lost approval, unless its rerun is asked for. Returns a warning for each.
fn skip_repeats(
    control: &ControlRepo,
    board: &Board,
    proposal: &ApprovalDraft,
    adjust: &mut Adjustments,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for entry in &proposal.runs {
        if !adjust.asks_to_rerun(&entry.line, &proposal.config)
            && let Some(record) = lost_approvals::repeated_by(control, board, entry)?
        {
            let line = &entry.line;
            warnings.push(format!(
                "{line} is skipped: it has already been run ({}) under the approval {}, which trunk no longer has. \
                 To run it again: --rerun {line}",
                record.progress.state,
                record.approval.short()
            ));
            adjust.skip.push(line.clone());
        }
    }
    Ok(warnings)
}

fn warnings(
    control: &ControlRepo,
    board: &Board,
    card: Option<&TaskStatus>,
    proposal: &ApprovalDraft,
) -> Result<Vec<String>> {
    let (trunk, mut warnings) = (&board.trunk, Vec::new());
    if let Some(card) =
        card.filter(|card| !matches!(card.state, State::Review | State::Merged | State::Done))
    {
        let reason = card.reason.as_deref().unwrap_or_default();
        warnings.push(format!(
            "This work is not in review: its state is {}; {reason}",
            card.state
        ));
    }
    if card.is_some() && !trunk.unapproved.is_empty() {
        let paths = text::some_of(trunk.unapproved.iter().map(|path| &**path));
        warnings.push(format!(
            "This also covers what is on {} already: {paths}",
            trunk.name
        ));
    }
    if let Some(Halt::Fork(_)) = trunk.halt {
        for side in control.chain.tips() {
            let commit = side.commit.short();
            warnings.push(format!(
                "This joins the approval {commit} by {}: {}",
                side.signer.principal, side.subject
            ));
        }
    }
    if let Some(file) = proposal
        .changes
        .iter()
        .find(|change| *change.path == *SIGNERS)
        .and_then(|change| change.new)
    {
        let unusable = control
            .repo
            .parse(file.id, Signers::parse)?
            .map(|signers| signers.unusable)
            .unwrap_or_default();
        warnings.extend(
            unusable
                .iter()
                .map(|fault| format!("This key will not work: {}", fault.at(SIGNERS))),
        );
    }
    for agent in proposal.config.agents.keys() {
        let skills = skills::find(&control.repo, proposal.tree, &proposal.config, agent)?;
        warnings.extend(
            skills
                .err()
                .map(|cause| format!("{agent} will not work: {cause}")),
        );
    }
    Ok(warnings)
}

struct Merging {
    /// The branch's head, unless there is nothing to merge.
    head: Option<Sha>,
    tree: Sha,
    findings: Vec<Finding>,
}

fn merging(control: &ControlRepo, board: &Board, card: Option<&TaskStatus>) -> Result<Merging> {
    let is_landed = |card: &&TaskStatus| {
        card.facts.work.is_none() && card.facts.landing.is_some() && card.state != State::Running
    };
    let Some(card) = card.filter(|card| !is_landed(card)) else {
        return Ok(Merging {
            head: None,
            tree: board.trunk.tree,
            findings: Vec::new(),
        });
    };
    let (id, trunk) = (&card.facts.id, &board.trunk.name);
    if card.state == State::Running {
        refuse!(
            "{id} is still running",
            "wait for it with `agentlab logs {id} -f`"
        );
    }
    if let Some(cause) = card.facts.stale_base_reason() {
        refuse!(
            "{id} cannot be approved yet, or it would bring that commit back",
            "{cause}"
        );
    }
    let work = control.contribution(board, card)?;
    match work.merge {
        Merge::Tree(tree) => Ok(Merging {
            head: Some(work.head),
            tree,
            findings: work.findings,
        }),
        Merge::Conflicts(paths) => {
            let paths = text::some_of(paths.iter().map(String::as_str));
            refuse!(
                "{id} conflicts with {trunk} in {paths}",
                "`agentlab revise {id} --update` has the agent resolve them; or merge {trunk} into its branch yourself"
            )
        }
    }
}

/// The tasks whose work has reached trunk since the last approval.
fn landed_unapproved<'a>(control: &ControlRepo, board: &'a Board) -> Result<Vec<&'a TaskStatus>> {
    let since: HashSet<Sha> = control
        .repo
        .commits(board.trunk.head, &[board.trunk.approved.commit])?
        .into_iter()
        .collect();
    let is_new = |card: &&TaskStatus| {
        let landing = card.facts.landing.as_ref();
        landing
            .is_some_and(|landing| landing.unrecorded.is_none() && since.contains(&landing.commit))
    };
    Ok(board
        .cards
        .iter()
        .filter(|card| card.facts.work.is_none())
        .filter(is_new)
        .collect())
}

/// A board such as Backlog.md knows only what a task's own `status` says.
fn marked_done<'a>(
    control: &ControlRepo,
    tree: Sha,
    cards: impl Iterator<Item = &'a TaskStatus>,
) -> Result<Sha> {
    let is_on_a_board = |task: &&Arc<Task>| {
        task.states_status && task.status != Status::Done && task.schedule.is_none()
    };
    // One that was revised since still has that revision to come.
    let is_as_it_ran = |card: &&TaskStatus| {
        card.facts
            .task
            .as_ref()
            .is_ok_and(|task| !card.facts.streak(task).is_empty())
    };
    let finished = cards.filter(is_as_it_ran);
    let mut files = BTreeMap::new();
    for task in finished
        .flat_map(|card| &card.facts.task)
        .filter(is_on_a_board)
    {
        let text = requests::rewritten(&control.repo, tree, task, |text| {
            requests::set(&text, "status", "Done")
        });
        // If the work itself has removed or broken the file, that is among the findings.
        files.extend(text.ok().map(|text| (&*task.path, text)));
    }
    control.repo.tree_with(Some(tree), &files)
}
