use std::process::ExitCode;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::signals::stopping_on_signal;
use super::terminal::{BOLD, aside, confirm_in_person, paint, say, warn};
use super::{GlobalArgs, approval_preview, block_on, progress};
use crate::app::approve::combination::{self, CheckedCombination};
use crate::app::approve::{self, Action, ApprovalPreview, ApprovalRequest, Deploy, ProjectChoices};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::review::inbox::SeenChanges;
use crate::app::signing_key;
use crate::base::problem::{one_line, refuse};
use crate::base::{clock, text};
use crate::model::names::Name;

/// Sign for tasks' work, or for what is already on trunk. Only this lets anything run against
/// production
///
/// It shows everything that has changed since the last approval and everything that will run,
/// asks, and signs through git.
#[derive(clap::Args)]
#[command(override_usage = "agentlab approve [OPTIONS] <ID...|--trunk>")]
pub struct Args {
    /// The tasks whose branches to merge, under one signature: each id, or any unique start of it
    #[arg(value_name = "ID", required_unless_present = "trunk")]
    ids: Vec<String>,
    /// Approve what reached trunk some other way: an edit by hand, a forge's merge button
    #[arg(long)]
    trunk: bool,
    /// Do not ask. It needs --head, so that you sign only what you reviewed
    #[arg(long, requires = "head")]
    yes: bool,
    /// The commit that you reviewed: the branch's head, or with no task trunk's. Give one for each task, in order
    #[arg(long, value_name = "SHA")]
    head: Vec<String>,
    /// Approve although there are policy findings, or with --yes although the tasks have not passed the checks together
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
        heads: args.head.clone(),
        seen: SeenChanges::default(),
        overrides_findings: args.overrides_findings,
    };
    sign(global, &consent, |_, board| {
        if args.yes && !args.trunk {
            approve::check_trunk_is_approved(&board.trunk)?;
        }
        Ok(ApprovalRequest {
            action: Action::Approve,
            tasks: board.find_each(&args.ids)?,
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
#[derive(Default)]
pub struct Consent {
    /// They are not asked.
    pub yes: bool,
    /// The head of each task's branch as they read it. It is empty if they name none.
    pub heads: Vec<String>,
    /// What need not be shown again.
    pub seen: SeenChanges,
    pub overrides_findings: bool,
}

/// Shows all that a request covers and runs, asks, and signs.
pub fn sign<'b>(
    global: &GlobalArgs,
    consent: &Consent,
    make_request: impl for<'a> Fn(&ControlRepo, &'a Board) -> Result<ApprovalRequest<'a, 'b>>,
) -> Result<ExitCode> {
    // A signature covers one tree, so an approval that loses a race is signed afresh.
    let mut first_tree = None;
    let mut confirmed = None;
    global.until_pushed(|| {
        let (mut control, board) = global.board()?;
        let first_tree = *first_tree.get_or_insert(board.trunk.tree);
        if consent.yes {
            approve::check_only_tasks_changed(&control.repo, &board.trunk, first_tree)?;
        }
        let request = make_request(&control, &board)?;
        try_to_sign(&mut control, &board, &request, consent, &mut confirmed)?;
        Ok(ExitCode::SUCCESS)
    })
}

/// `confirmed` is the id of a preview that the person has agreed to already.
fn try_to_sign<'a>(
    control: &mut ControlRepo,
    board: &'a Board,
    request: &ApprovalRequest<'a, '_>,
    consent: &Consent,
    confirmed: &mut Option<String>,
) -> Result<()> {
    let trunk = &board.trunk;
    for error in approve::fetch_projects(control, board, request)? {
        warn(one_line(&error));
    }
    let preview = ApprovalPreview::new(control, board, request)?;
    if !consent.heads.is_empty() {
        preview.check_heads(&consent.heads)?;
    }
    if preview.is_empty() {
        match request.action {
            Action::Promote(target) => {
                say!("There is nothing to promote: {target} has all that has succeeded before it.")
            }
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
    preview.check_endorsing_key(control, &signing_key::public(&key)?)?;
    let id = preview.id();
    let is_confirmed = confirmed.as_ref() == Some(&id);
    if !is_confirmed {
        let combinations = check_combinations(control, board, &preview)?;
        approval_preview::print(control, &preview, &consent.seen, &combinations)?;
        let have_passed = combinations.iter().all(CheckedCombination::has_passed);
        if consent.yes && !have_passed && !consent.overrides_findings {
            refuse!(
                "the checks have not passed on these tasks together, so nothing was signed",
                "approve fewer of them, or add --override"
            );
        }
    }
    let ready = preview.into_ready(consent.overrides_findings)?;
    if !consent.yes && !is_confirmed {
        confirm_in_person("Sign this?")?;
    }
    *confirmed = Some(id);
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

fn check_combinations(
    control: &ControlRepo,
    board: &Board,
    preview: &ApprovalPreview<'_>,
) -> Result<Vec<CheckedCombination>> {
    let combinations = combination::find(control, board, preview)?;
    if combinations.is_empty() {
        return Ok(Vec::new());
    }
    aside("Running the checks on the tasks together. Ctrl-C leaves them out.");
    let stop = CancellationToken::new();
    let checking = combination::run(combinations, &stop, &progress::line);
    block_on(stopping_on_signal(&stop, checking))
}
