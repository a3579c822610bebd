use std::collections::HashMap;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::terminal::{BOLD, DIM, local_time, paint, say};
use super::{Place, json};
use crate::documents::values::Moment;
use crate::gate::signers::fingerprint;
use crate::text;

/// Export who approved what, and what ran
///
/// The approvals are verified from the root. How each execution ended is from the journal or the ledger.
#[derive(clap::Args)]
pub struct Args {
    /// Only approvals from then on, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Print JSON, with the exact code of each execution
    #[arg(long)]
    json: bool,
}

pub fn run(place: &Place, args: Args) -> Result<ExitCode> {
    let (control, board) = place.board()?;
    let mut landed = HashMap::<_, Vec<_>>::new();
    for source in board.cards.iter().map(|card| &card.source) {
        // A task that repeats has landed more often than its record says.
        let heads = source.runs().iter().filter_map(|run| run.end.as_ref()?.head);
        for commit in heads.chain(source.landing.as_ref().map(|landing| landing.commit)) {
            landed.entry(commit).or_default().push(&source.id);
        }
    }
    let mut report = Vec::new();
    for approval in control
        .chain
        .approvals()
        .iter()
        .filter(|approval| args.since.is_none_or(|since| approval.at >= since.0))
    {
        let covered = if approval.since.is_empty() {
            Vec::new()
        } else {
            control.repo.commits(approval.commit, &approval.since)?
        };
        let tasks: std::collections::BTreeSet<_> =
            covered.iter().filter_map(|commit| landed.get(commit)).flatten().collect();
        let executions =
            board.executions.iter().filter(|execution| execution.approval.commit == approval.commit);
        let (who, key) = (&approval.signer.principal, fingerprint(&approval.signer.key));
        if args.json {
            let executions: Vec<Value> = executions
                .map(|execution| json::merge(json::entry(&execution.entry), json::execution(execution)))
                .collect();
            report.push(json!({
                "commit": approval.commit, "at": approval.at, "signer": who, "key": key, "subject": approval.subject,
                "tasks": tasks, "skips": approval.skips, "executions": executions,
            }));
            continue;
        }
        let when = local_time(approval.at, "%Y-%m-%d %H:%M %Z");
        say!(
            "{when}  {}  {}\n  signed by {} {}",
            paint(BOLD, approval.commit.short()),
            text::short(&approval.subject, 100),
            text::line(who),
            paint(DIM, key)
        );
        tasks.iter().for_each(|task| say!("  lands {task}"));
        approval.skips.iter().for_each(|line| say!("  skips {}", text::line(line)));
        for execution in executions {
            let target = execution.entry.target().map(|target| format!(" on {target}")).unwrap_or_default();
            let ended = execution
                .progress
                .ended_at
                .map(|at| local_time(at, " at %Y-%m-%d %H:%M"))
                .unwrap_or_default();
            say!("  runs {}{target}: {}{ended}", text::line(&execution.entry.line), execution.progress.state);
        }
    }
    if args.json {
        json::print(
            &json!({"version": json::VERSION, "root": control.chain.root().commit, "approvals": report}),
        );
    }
    Ok(ExitCode::SUCCESS)
}
