use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, YELLOW, confirm_in_person, heading, paint, quote, say, warn};
use super::{GlobalArgs, changes, evidence, overview};
use crate::app::approve::Action;
use crate::app::approve::{self, ApprovalPreview, ApprovalRequest, Deploy, ProjectChoices};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::Evidence;
use crate::app::signing_key;
use crate::base::problem::one_line;
use crate::base::{clock, text};
use crate::model::names::Name;
use crate::model::progress::Stage;

/// Sign for a task's work, or for what is already on trunk. Only this lets anything run against
/// production
///
/// It shows everything that has changed since the last approval and everything that will run,
/// asks, and signs through git.
#[derive(clap::Args)]
#[command(override_usage = "agentlab approve [OPTIONS] <ID|--trunk>")]
pub struct Args {
    /// The task whose branch to merge: its id, or any unique start of it
    #[arg(required_unless_present = "trunk")]
    id: Option<String>,
    /// Approve what reached trunk some other way: an edit by hand, a forge's merge button
    #[arg(long)]
    trunk: bool,
    /// Do not ask. It needs --head, so that you sign only what you reviewed
    #[arg(long, requires = "head")]
    yes: bool,
    /// The commit that you reviewed: the branch's head, or with no task trunk's
    #[arg(long, value_name = "SHA")]
    head: Option<String>,
    /// Approve although there are policy findings
    #[arg(long = "override")]
    overrides_findings: bool,
    /// Also run this plan (plans/NAME.md) or on_change:TARGET
    #[arg(long, value_name = "WHAT")]
    rerun: Vec<String>,
    /// Do not run this plan or on_change; if it has failed, stop it holding its target. With
    /// --rerun too, this version replaces one that is still waiting
    #[arg(long, value_name = "WHAT")]
    skip: Vec<String>,
    /// Also approve this project's dev container as it now is; may be repeated
    #[arg(long = "project", value_name = "NAME")]
    projects: Vec<Name>,
    /// The commit that this project's plans deploy [default: the one that this approval lands, or
    /// the project's head]
    #[arg(long = "deploy", value_name = "PROJECT=COMMIT")]
    deploys: Vec<Deploy>,
    /// Let what is signed start outside its target's window
    #[arg(long)]
    now: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let consent = Consent {
        yes: args.yes,
        head: args.head.clone(),
        overrides_findings: args.overrides_findings,
    };
    sign(global, &consent, |_, board| {
        if args.yes && !args.trunk {
            approve::check_trunk_is_approved(&board.trunk)?;
        }
        Ok(ApprovalRequest {
            action: Action::Approve,
            task: args.id.as_deref().map(|id| board.find(id)).transpose()?,
            rerun: &args.rerun,
            skip: &args.skip,
            opens_windows: args.now,
            projects: ProjectChoices {
                environments: &args.projects,
                deploys: &args.deploys,
                is_unseen: args.yes,
            },
        })
    })
}

/// How a person says that they have read what they sign.
pub struct Consent {
    /// They are not asked.
    pub yes: bool,
    pub head: Option<String>,
    pub overrides_findings: bool,
}

/// Shows all that a request covers and runs, asks, and signs.
pub fn sign<'b>(
    global: &GlobalArgs,
    consent: &Consent,
    make_request: impl for<'a> Fn(&ControlRepo, &'a Board) -> Result<ApprovalRequest<'a, 'b>>,
) -> Result<ExitCode> {
    // A signature covers one tree, so an approval that loses a race is shown and signed afresh.
    let mut first_tree = None;
    global.until_pushed(|| {
        let (mut control, board) = global.board()?;
        let first_tree = *first_tree.get_or_insert(board.trunk.tree);
        if consent.yes {
            approve::check_only_tasks_changed(&control.repo, &board.trunk, first_tree)?;
        }
        let request = make_request(&control, &board)?;
        try_to_sign(&mut control, &board, request, consent)?;
        Ok(ExitCode::SUCCESS)
    })
}

fn try_to_sign<'a>(
    control: &mut ControlRepo,
    board: &'a Board,
    request: ApprovalRequest<'a, '_>,
    consent: &Consent,
) -> Result<()> {
    let trunk = &board.trunk;
    for error in approve::fetch_projects(control, board, request)? {
        warn(one_line(&error));
    }
    let preview = ApprovalPreview::new(control, board, request)?;
    if let Some(head) = &consent.head {
        preview.check_head(head)?;
    }
    if preview.is_empty() {
        match request.action {
            Action::Promote(target) => say!("There is nothing to promote: {target} has it all."),
            _ => say!(
                "There is nothing to approve: {} is as approved at {}.",
                text::line(&trunk.name),
                trunk.approved.commit.short()
            ),
        }
        return Ok(());
    }

    let key = match request.action {
        Action::Endorse(_) => signing_key::for_endorsing(&control.repo, &control.chain)?,
        _ => signing_key::for_approving(&control.repo, &control.chain)?,
    };
    print_preview(control, &preview)?;
    let ready = preview.into_ready(consent.overrides_findings)?;
    if !consent.yes {
        confirm_in_person("Sign this?")?;
    }
    let mut approval = ready.sign_with_key(control, &key)?;
    // Reading the board notes this approval as seen, so that a rewind is noticed from now on.
    let after = control.board(clock::now())?;

    if let Action::Endorse(endorsed) = request.action {
        approval = endorsed;
        say!("\nEndorsed {}.", paint(BOLD, approval.short()));
    } else {
        say!("\nApproved as {}.", paint(BOLD, approval.short()));
    }
    for awaited in after.awaited_endorsements() {
        if awaited.approval.commit == approval {
            say!(
                "Now {}: agentlab endorse {}",
                awaited.describe(),
                approval.short()
            );
            return Ok(());
        }
    }
    for project in ready.landed_projects() {
        say!("The daemon pushes it to {project}. Follow it with: agentlab status --watch");
    }
    if let Action::Preview(task) = request.action {
        say!(
            "The daemon runs it. Read it with: agentlab review {}",
            task.facts.id
        );
    }
    if let Some(first) = ready.runs().first() {
        print_how_to_follow(control, first);
    }
    Ok(())
}

fn print_how_to_follow(control: &ControlRepo, first_run: &str) {
    let watch = format!("Watch it with: agentlab logs {} -f", text::line(first_run));
    if control.is_daemon_elsewhere() {
        say!("It runs once the daemon has fetched it. Follow it with: agentlab status --watch");
    } else if control.state_dir.daemon_is_running() {
        say!("{watch}");
    } else {
        say!("It runs once `agentlab up` does. {watch}");
    }
}

fn print_preview(control: &ControlRepo, preview: &ApprovalPreview<'_>) -> Result<()> {
    let approved = &preview.trunk.approved;
    let draft = &preview.draft;
    let title = format!(
        "Everything that changes from the approval {}",
        preview.previous().short()
    );
    say!("{}", paint(BOLD, title));
    for change in preview.changes() {
        changes::print_diff(&control.repo.diff(&change)?);
    }
    for diff in preview.other_diffs(&control.repo) {
        heading(&diff.heading);
        for change in diff.changes {
            changes::print_diff(&diff.repo.diff(change)?);
        }
    }
    if !draft.task_files.is_empty() {
        heading("Task files");
        for change in &draft.task_files {
            say!("  {}", paint(DIM, &change.path));
        }
    }
    if let Some(task) = preview.task
        && task.facts.work.is_some()
        && let Some(evidence) = Evidence::of(control, &approved.config, task)
    {
        evidence::print(&task.facts.id, &evidence);
    }
    changes::print_previews(&preview.previews);
    if !preview.findings.is_empty() {
        heading("Findings");
        changes::print_findings(&preview.findings);
    }
    for warning in &preview.warnings {
        say!("\n{}", paint(YELLOW, warning));
    }
    if !draft.skips.is_empty() {
        heading("Skipped, including any waiting or failed run of it from an earlier approval");
        for line in &draft.skips {
            say!("  {}", text::line(line));
        }
    }
    print_unsettled(preview);

    print_projects(preview);
    for line in draft.targets.describe() {
        say!("\nThis approval {line}.");
    }
    heading(preview.heading());
    for command in preview.describe_preview_commands() {
        say!("  {}", text::code(&command));
    }
    if let Some(notice) = preview.release_notice() {
        say!("  {}", paint(YELLOW, notice));
    }
    for entry in &draft.runs {
        changes::print_entry(entry, &draft.config);
    }
    Ok(())
}

fn print_projects(preview: &ApprovalPreview<'_>) {
    for delivery in &preview.projects.deliveries {
        heading(&delivery.describe_delivery().unwrap_or_default());
        quote(&delivery.file.message());
        if let Some(sentence) = delivery.describe_answer() {
            say!("  {}.", text::line(&sentence));
        }
    }
    if !preview.draft.projects.is_empty() {
        heading("In projects, this approval");
    }
    for line in preview.draft.projects.describe() {
        say!("  {line}");
    }
    for note in &preview.projects.notes {
        say!("  {}", paint(DIM, text::line(note)));
    }
}

fn print_unsettled(preview: &ApprovalPreview<'_>) {
    if !preview.unsettled.is_empty() {
        heading("Still open from earlier approvals");
    }
    for execution in &preview.unsettled {
        overview::print_execution(execution);
        if execution.progress.state == Stage::Pending {
            changes::print_entry(&execution.entry, &execution.approval.config);
        }
        if preview.repeats(execution) {
            let line = &execution.entry.line;
            let advice = format!(
                "Both versions will run. To run only the new one: --skip {line} --rerun {line}"
            );
            say!("  {}", paint(YELLOW, advice));
        }
    }
}
