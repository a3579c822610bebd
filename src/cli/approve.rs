use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{BOLD, DIM, YELLOW, confirm_in_person, heading, paint, say};
use super::{GlobalArgs, changes, evidence, keys, overview};
use crate::app::approve::ApprovalPreview;
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::refuse;
use crate::base::{clock, text};
use crate::model::names::Sha;
use crate::model::progress::Stage;
use crate::model::task_status::TaskStatus;

/// Sign for a task's work, or for what is already on trunk. Only this lets anything run against production
///
/// It shows everything that has changed since the last approval and everything that will run, asks, and
/// signs through git.
#[derive(Clone, clap::Args)]
#[command(override_usage = "agentlab approve [OPTIONS] <ID|--trunk>")]
pub struct Args {
    /// The task whose branch to merge: its id, or any unique start of it
    #[arg(required_unless_present = "trunk")]
    id: Option<String>,
    /// Approve what reached trunk some other way: an edit by hand, a forge's merge button
    #[arg(long)]
    trunk: bool,
    /// Do not ask
    #[arg(long, requires = "head")]
    yes: bool,
    /// The commit that you reviewed: the branch's head, or with no task trunk's
    #[arg(long, value_name = "SHA")]
    head: Option<String>,
    /// Approve although there are policy findings
    #[arg(long = "override")]
    overrule: bool,
    /// Also run this plan (plans/NAME.md) or on_change:TARGET
    #[arg(long, value_name = "WHAT")]
    rerun: Vec<String>,
    /// Do not run this plan or on_change; if it has failed, stop it holding its target. With --rerun too,
    /// this version replaces one that is still waiting
    #[arg(long, value_name = "WHAT")]
    skip: Vec<String>,
}

/// A signature covers one tree, so an approval that loses a race is shown and signed afresh.
pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut first_tree = None;
    place.until_pushed(|| offer(place, args.clone(), &mut first_tree))
}

fn offer(place: &GlobalArgs, args: Args, first_tree: &mut Option<Sha>) -> Result<ExitCode> {
    let (mut control, board) = place.board()?;
    let trunk = &board.trunk;
    let meanwhile = control
        .repo
        .changes(*first_tree.get_or_insert(trunk.tree), trunk.tree)?;
    if let Some(change) = meanwhile
        .iter()
        .find(|change| args.yes && !trunk.approved.needs_no_approval(change))
    {
        let path = &change.path;
        refuse!(
            "somebody pushed a change to {path} meanwhile, so nothing was approved",
            "review that, then run this again"
        );
    }
    let card = args.id.as_deref().map(|id| board.find(id)).transpose()?;
    let offer = ApprovalPreview::new(&control, &board, card, &args.rerun, &args.skip)?;
    let ApprovalPreview {
        head,
        proposal,
        findings,
        ..
    } = &offer;
    check_reviewed(&args, &board, card, *head)?;
    if offer.is_empty() {
        let (name, approval) = (text::line(&trunk.name), trunk.approved.commit.short());
        say!("There is nothing to approve: {name} is as approved at {approval}.");
        return Ok(ExitCode::SUCCESS);
    }
    let key = keys::for_approving(&control.repo, &control.chain)?;

    show(&control, &board, &offer)?;
    if !findings.is_empty() && !args.overrule {
        let count = text::count(findings.len(), "policy finding");
        refuse!(
            "this has {count}, so nothing was signed",
            "have the work revised, or pass --override if you accept it as it is"
        );
    }
    if !args.yes {
        confirm_in_person("Sign this?")?;
    }

    let commit =
        control
            .repo
            .commit_as_person(proposal.tree, &offer.parents, &offer.message, Some(&key))?;
    let commit = control.chain.admit(&control.repo, commit)?;
    let turn = control.repo.take_turn()?;
    control.repo.publish(&trunk.name, trunk.head, commit)?;
    drop(turn);
    // Reading the board notes this approval as seen, so that a rewind is noticed from now on.
    control.board(clock::now())?;

    say!("\nApproved as {}.", paint(BOLD, commit.short()));
    let is_elsewhere = control
        .repo
        .upstream
        .as_ref()
        .is_some_and(|upstream| upstream.is_everything);
    if is_elsewhere && !proposal.runs.is_empty() {
        say!("It runs once the daemon has fetched it. Follow it with: agentlab status --watch");
    } else if let Some(first) = proposal.runs.first() {
        let start = if control.home.daemon_is_running() {
            ""
        } else {
            "It runs once `agentlab up` does. "
        };
        say!(
            "{start}Watch it with: agentlab logs {} -f",
            text::line(&first.line)
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// Without a person to read what is shown, the command must say what was read earlier.
fn check_reviewed(
    args: &Args,
    board: &Board,
    card: Option<&TaskStatus>,
    merging: Option<Sha>,
) -> Result<()> {
    let landed = card
        .and_then(|card| card.facts.landing.as_ref())
        .filter(|_| board.trunk.reason().is_none());
    let head = merging.unwrap_or(board.trunk.head);
    if let Some(given) = &args.head {
        let matches =
            |head: Sha| given.len() >= 7 && head.to_string().starts_with(&given.to_lowercase());
        let names_what_landed =
            merging.is_none() && landed.is_some_and(|landing| matches(landing.head));
        if !matches(head) && !names_what_landed {
            refuse!(
                "--head {given} is not the head",
                "review what is there now, and pass at least 7 digits of its id"
            );
        }
    }
    match board.trunk.reason() {
        Some(reason) if args.yes && !args.trunk => {
            refuse!("{reason}", "add --trunk to cover that too")
        }
        _ => Ok(()),
    }
}

fn show(control: &ControlRepo, board: &Board, offer: &ApprovalPreview<'_>) -> Result<()> {
    let ApprovalPreview {
        card,
        proposal,
        findings,
        warnings,
        open,
        ..
    } = offer;
    let trunk = &board.trunk;
    say!(
        "{}",
        paint(
            BOLD,
            format!(
                "Everything that changes from the approval {}",
                trunk.approved.commit.short()
            )
        )
    );
    for change in proposal.changes.iter().chain(&offer.task_changes) {
        changes::print_diff(&control.repo.diff(change)?);
    }
    if !proposal.task_files.is_empty() {
        heading("Task files");
        proposal
            .task_files
            .iter()
            .for_each(|change| say!("  {}", paint(DIM, &change.path)));
    }
    if let Some((card, (_, head))) = card.and_then(|card| Some((card, card.facts.work.as_ref()?))) {
        evidence::print(card, &trunk.approved.config, *head);
    }
    if !findings.is_empty() {
        heading("Findings");
        changes::print_findings(findings);
    }
    warnings
        .iter()
        .for_each(|warning| say!("\n{}", paint(YELLOW, warning)));
    if !proposal.skips.is_empty() {
        heading("Skipped, if an earlier approval has it waiting or failed");
        proposal
            .skips
            .iter()
            .for_each(|line| say!("  {}", text::line(line)));
    }

    if !open.is_empty() {
        heading("Still open from earlier approvals");
    }
    for execution in open {
        overview::print_execution(execution);
        if execution.progress.state == Stage::Pending {
            changes::print_entry(&execution.entry, &execution.approval.config);
        }
        if offer.repeats(execution) {
            let line = &execution.entry.line;
            let advice = format!(
                "Both versions will run. To run only the new one: --skip {line} --rerun {line}"
            );
            say!("  {}", paint(YELLOW, advice));
        }
    }
    heading(offer.heading());
    offer
        .releases()
        .iter()
        .for_each(|release| say!("  {}", paint(YELLOW, release)));
    proposal
        .runs
        .iter()
        .for_each(|entry| changes::print_entry(entry, &proposal.config));
    Ok(())
}
