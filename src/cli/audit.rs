use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;

use super::changes::print_diffs;
use super::terminal::{BOLD, DIM, RED, local_time, paint, say};
use super::{GlobalArgs, json};
use crate::app::report::{Audit, AuditSearch, Audited, Execution, changes_of};
use crate::base::{clock, text};
use crate::model::values::Moment;

const TIME_FORMAT: &str = "%Y-%m-%d %H:%M %Z";

/// Export who approved what, and what ran
///
/// The approvals are verified from the root. How each execution ended is from the journal or the
/// ledger.
#[derive(clap::Args)]
pub struct Args {
    /// Only approvals from then on, such as 2027-01-31
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    #[command(flatten)]
    search: AuditSearch,
    /// Print what each approval changed. With --file, only in those files
    #[arg(long, conflicts_with = "json")]
    diff: bool,
    /// Print JSON, with the exact code of each execution
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, mut args: Args) -> Result<ExitCode> {
    let mut control = global.open()?;
    if let Some(file) = &mut args.search.file
        && let Ok(in_repo) = Path::new(file).strip_prefix(control.repo.folder())
    {
        *file = in_repo.display().to_string();
    }
    if control.repo.upstream.is_none() {
        control.ledger.prefer_fetched(&control.repo)?;
    }
    let board = control.board(clock::now())?;
    let mut audit = Audit::of(&control, &board, |_, approval| {
        args.since.is_none_or(|since| approval.at >= since.0)
    })?;
    audit
        .approvals
        .retain(|approval| args.search.admits(approval));
    if args.json {
        json::print(&audit);
    } else {
        if audit.approvals.is_empty() && !args.search.is_empty() {
            say!("No approval matches.");
        }
        for approval in &audit.approvals {
            print_approval(approval);
            if args.diff
                && let Some(approved) = control.chain.approval(approval.signed.commit)
            {
                let mut changes = changes_of(&control.repo, approved)?;
                changes.retain(|change| args.search.admits_path(&change.path));
                print_diffs(&control.repo, &changes)?;
            }
        }
        for tampering in &audit.tampering {
            let at = local_time(tampering.noticed_at, TIME_FORMAT);
            say!("{at}  {}", paint(RED, tampering.describe()));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn print_approval(approval: &Audited) {
    let signed = &approval.signed;
    say!(
        "{}  {}  {}",
        local_time(signed.at, TIME_FORMAT),
        paint(BOLD, signed.commit.short()),
        text::short(&approval.subject, 100)
    );
    let signer = text::line(&signed.signer);
    say!("  signed by {signer} {}", paint(DIM, &signed.key));
    for endorser in &signed.endorsers {
        say!("  endorsed by {}", text::line(endorser));
    }
    for task in &approval.tasks {
        say!("  lands {task}");
    }
    for line in signed.projects.describe() {
        say!("  {line}");
    }
    for line in &signed.skips {
        say!("  skips {}", text::line(line));
    }
    for ran in &approval.executions {
        print_execution(&ran.execution);
    }
    if !approval.files.is_empty() {
        let files = text::some_of(approval.files.iter().map(|path| &**path));
        say!("  changes {}", text::line(&files));
    }
}

fn print_execution(execution: &Execution) {
    let mut line = format!("  runs {}", text::line(&execution.runs));
    if let Some(target) = &execution.target {
        line += &format!(" on {target}");
    }
    line += &format!(": {}", execution.state);
    if let Some(at) = execution.ended_at {
        line += &local_time(at, " at %Y-%m-%d %H:%M");
    }
    say!("{line}");
}
