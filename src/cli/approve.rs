use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;

use super::terminal::{BOLD, DIM, YELLOW, confirm, heading, paint, say};
use super::{Place, changes, evidence, keys, overview};
use crate::board::{Board, Card, Control, Execution, Halt, State, requests, skills};
use crate::documents::names::Sha;
use crate::documents::task::{Status, Task};
use crate::gate::{Adjustments, Proposal};
use crate::problem::refuse;
use crate::repo::records::Finding;
use crate::repo::{Gaps, Merge};
use crate::store::Stage;
use crate::{clock, text};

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
pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let mut first_tree = None;
    place.until_pushed(|| offer(place, args.clone(), &mut first_tree))
}

fn offer(place: &Place, args: Args, first_tree: &mut Option<Sha>) -> Result<ExitCode> {
    let (mut control, board) = place.board()?;
    let trunk = &board.trunk;
    if let Some(halt @ Halt::Rewound(_)) = &trunk.halt {
        anyhow::bail!("{halt}");
    }
    let meanwhile = control.repo.changes(*first_tree.get_or_insert(trunk.tree), trunk.tree)?;
    if let Some(change) =
        meanwhile.iter().find(|change| args.yes && !trunk.approved.needs_no_approval(change))
    {
        let path = &change.path;
        refuse!(
            "somebody pushed a change to {path} meanwhile, so nothing was approved",
            "review that, then run this again"
        );
    }
    let card = args.id.as_deref().map(|id| board.find(id)).transpose()?;
    let Merging { head, tree, mut findings } = merging(&control, &board, card)?;
    check_reviewed(&args, &board, card, head)?;
    let landed = landed_unapproved(&control, &board)?;
    for card in &landed {
        // An agent's work needs `--override` however it reached trunk.
        findings.extend(control.contribution(&board, card)?.findings);
    }
    let tree = marked_done(&control, tree, card.filter(|_| head.is_some()).into_iter().chain(landed))?;

    let awaited =
        board.cards.iter().filter(|card| card.state == State::Merged).flat_map(|card| &card.source.landing);
    let open: Vec<&Execution> = board.executions.iter().filter(|execution| !execution.is_settled()).collect();
    let unsettled =
        open.iter().map(|execution| &execution.entry.line).chain(awaited.flat_map(|landing| &landing.brings));
    let pending = open.iter().filter(|execution| execution.progress.state == Stage::Pending);
    let pending =
        pending.map(|execution| (execution.approval.commit, execution.entry.line.clone())).collect();
    let adjust =
        Adjustments { rerun: args.rerun, skip: args.skip, unsettled: unsettled.cloned().collect(), pending };
    let proposal = Proposal::new(&control.repo, &control.chain, tree, &adjust)?;
    if head.is_none()
        && proposal.changes.is_empty()
        && proposal.runs.is_empty()
        && proposal.skips.is_empty()
        && trunk.halt.is_none()
    {
        say!(
            "There is nothing to approve: {} is as approved at {}.",
            text::line(&trunk.name),
            trunk.approved.commit.short()
        );
        return Ok(ExitCode::SUCCESS);
    }
    findings.retain(|finding| finding.rule != "plan");
    findings.extend(proposal.broken.iter().filter_map(|entry| {
        Some(Finding { rule: "plan".into(), path: entry.line.clone(), message: entry.work.clone().err()? })
    }));
    let gap =
        Gaps::default().refusal(&control.repo, tree, &proposal.config)?.filter(|_| !proposal.runs.is_empty());
    gap.map_or(Ok(()), |gap| Err(anyhow::anyhow!("its plans cannot run: {gap}")))?;
    let key = keys::for_approving(&control.repo, &control.chain)?;

    show(&control, &board, card, &proposal, &findings, &open)?;
    if !findings.is_empty() && !args.overrule {
        let count = text::count(findings.len(), "policy finding");
        refuse!(
            "this has {count}, so nothing was signed",
            "have the work revised, or pass --override if you accept it as it is"
        );
    }
    let reviewed = head.unwrap_or(trunk.head);
    if !args.yes {
        let flag = if card.is_some() && trunk.reason().is_some() { "--trunk " } else { "" };
        confirm("Sign this?", &format!("{flag}--yes --head {}", reviewed.short()))?;
    }

    let subject = match card {
        Some(card) => format!("Approve {}: {}", card.source.id, card.source.title()),
        None => format!("Approve {}", trunk.name),
    };
    let parents: Vec<Sha> = [trunk.head].into_iter().chain(head).collect();
    let commit = proposal.sign(&control.repo, &control.chain, &parents, &subject, &key)?;
    let turn = control.repo.take_turn()?;
    control.repo.publish(&trunk.name, trunk.head, commit)?;
    drop(turn);
    // Reading the board notes this approval as seen, so that a rewind is noticed from now on.
    control.board(clock::now())?;

    say!("\nApproved as {}.", paint(BOLD, commit.short()));
    let is_elsewhere = control.repo.upstream.as_ref().is_some_and(|upstream| upstream.is_everything);
    if is_elsewhere && !proposal.runs.is_empty() {
        say!("It runs once the daemon has fetched it. Follow it with: agentlab status --watch");
    } else if let Some(first) = proposal.runs.first() {
        let start = if control.home.daemon_is_running() { "" } else { "It runs once `agentlab up` does. " };
        say!("{start}Watch it with: agentlab logs {} -f", text::line(&first.line));
    }
    Ok(ExitCode::SUCCESS)
}

struct Merging {
    /// The branch's head, unless there is nothing to merge.
    head: Option<Sha>,
    tree: Sha,
    findings: Vec<Finding>,
}

fn merging(control: &Control, board: &Board, card: Option<&Card>) -> Result<Merging> {
    let is_landed = |card: &&Card| {
        card.source.work.is_none() && card.source.landing.is_some() && card.state != State::Running
    };
    let Some(card) = card.filter(|card| !is_landed(card)) else {
        return Ok(Merging { head: None, tree: board.trunk.tree, findings: Vec::new() });
    };
    let (id, trunk) = (&card.source.id, &board.trunk.name);
    if card.state == State::Running {
        refuse!("{id} is still running", "wait for it with `agentlab logs {id} -f`");
    }
    let work = control.contribution(board, card)?;
    match work.merge {
        Merge::Tree(tree) => Ok(Merging { head: Some(work.head), tree, findings: work.findings }),
        Merge::Conflicts(paths) => {
            let paths = text::some_of(paths.iter().map(String::as_str));
            refuse!(
                "{id} conflicts with {trunk} in {paths}",
                "`agentlab revise {id} --update` has the agent resolve them; or merge {trunk} into its branch yourself"
            )
        }
    }
}

/// Without a person to read what is shown, the command must say what was read earlier.
fn check_reviewed(args: &Args, board: &Board, card: Option<&Card>, merging: Option<Sha>) -> Result<()> {
    let landed =
        card.and_then(|card| card.source.landing.as_ref()).filter(|_| board.trunk.reason().is_none());
    let head = merging.unwrap_or(board.trunk.head);
    if let Some(given) = &args.head {
        let matches = |head: Sha| given.len() >= 7 && head.to_string().starts_with(&given.to_lowercase());
        let names_what_landed = merging.is_none() && landed.is_some_and(|landing| matches(landing.head));
        if !matches(head) && !names_what_landed {
            refuse!(
                "--head {given} is not the head, which is {head}",
                "review what is there now, and pass at least 7 digits of its id"
            );
        }
    }
    match board.trunk.reason() {
        Some(reason) if args.yes && !args.trunk => refuse!("{reason}", "add --trunk to cover that too"),
        _ => Ok(()),
    }
}

/// The tasks whose work has reached trunk since the last approval.
fn landed_unapproved<'a>(control: &Control, board: &'a Board) -> Result<Vec<&'a Card>> {
    let since: HashSet<Sha> =
        control.repo.commits(board.trunk.head, &[board.trunk.approved.commit])?.into_iter().collect();
    let is_new =
        |card: &&Card| card.source.landing.as_ref().is_some_and(|landing| since.contains(&landing.commit));
    Ok(board.cards.iter().filter(|card| card.source.work.is_none()).filter(is_new).collect())
}

/// A board such as Backlog.md knows only what a task's own `status` says.
fn marked_done<'a>(control: &Control, tree: Sha, cards: impl Iterator<Item = &'a Card>) -> Result<Sha> {
    let is_on_a_board =
        |task: &&Arc<Task>| task.states_status && task.status != Status::Done && task.schedule.is_none();
    // One that was revised since still has that revision to come.
    let is_as_it_ran =
        |card: &&Card| card.source.task.as_ref().is_ok_and(|task| !card.source.streak(task).is_empty());
    let finished = cards.filter(is_as_it_ran);
    let mut files = BTreeMap::new();
    for task in finished.flat_map(|card| &card.source.task).filter(is_on_a_board) {
        let text =
            requests::rewritten(&control.repo, tree, task, |text| requests::set(&text, "status", "Done"));
        // If the work itself has removed or broken the file, that is among the findings.
        files.extend(text.ok().map(|text| (&*task.path, text)));
    }
    control.repo.tree_with(Some(tree), &files)
}

fn show(
    control: &Control,
    board: &Board,
    card: Option<&Card>,
    proposal: &Proposal,
    findings: &[Finding],
    open: &[&Execution],
) -> Result<()> {
    let trunk = &board.trunk;
    say!(
        "{}",
        paint(BOLD, format!("Everything that changes from the approval {}", trunk.approved.commit.short()))
    );
    if let Some(card) = card.filter(|card| !matches!(card.state, State::Review | State::Merged | State::Done))
    {
        say!("{}", paint(YELLOW, "This work is not in review:"));
        overview::print_card(card);
    }
    if card.is_some() && !trunk.unapproved.is_empty() {
        let paths = text::some_of(trunk.unapproved.iter().map(|path| &**path));
        say!("{}", paint(YELLOW, format!("This also covers what is on {} already: {paths}", trunk.name)));
    }
    for side in control.chain.tips().into_iter().filter(|_| trunk.halt.is_some()) {
        say!(
            "{}",
            paint(
                YELLOW,
                format!(
                    "This joins the approval {} by {}: {}",
                    side.commit.short(),
                    side.signer.principal,
                    side.subject
                )
            )
        );
    }
    for change in &proposal.changes {
        changes::print_diff(&control.repo.diff(change)?);
    }
    if !proposal.task_files.is_empty() {
        heading("Task files");
        proposal.task_files.iter().for_each(|change| say!("  {}", paint(DIM, &change.path)));
    }
    if let Some((card, (_, head))) = card.and_then(|card| Some((card, card.source.work.as_ref()?))) {
        evidence::print(card, &trunk.approved.config, *head);
    }
    if !findings.is_empty() {
        heading("Findings");
        changes::print_findings(findings);
    }
    for agent in proposal.config.agents.keys() {
        if let Err(cause) = skills::find(&control.repo, proposal.tree, &proposal.config, agent)? {
            say!("\n{}", paint(YELLOW, format!("{agent} will not work: {cause}")));
        }
    }
    if !proposal.skips.is_empty() {
        heading("Skipped, if an earlier approval has it waiting or failed");
        proposal.skips.iter().for_each(|line| say!("  {}", text::line(line)));
    }

    let earlier = open.iter().filter(|execution| !proposal.skips.contains(&execution.entry.line));
    for (index, execution) in earlier.enumerate() {
        if index == 0 {
            heading("Still open from earlier approvals");
        }
        overview::print_execution(execution);
        if execution.progress.state == Stage::Pending {
            changes::print_entry(&execution.entry, &execution.approval.config);
            let line = &execution.entry.line;
            if execution.entry.is_plan() && proposal.runs.iter().any(|entry| entry.line == *line) {
                say!(
                    "  {}",
                    paint(
                        YELLOW,
                        format!(
                            "Both versions will run. To run only the new one: --skip {line} --rerun {line}"
                        )
                    )
                );
            }
        }
    }
    heading(if proposal.runs.is_empty() { "This approval runs nothing" } else { "This approval runs" });
    proposal.runs.iter().for_each(|entry| changes::print_entry(entry, &proposal.config));
    Ok(())
}
