use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{self, DIM, GREEN, RED, YELLOW, local_time, paint, say};
use super::{GlobalArgs, exit_code, json};
use crate::app::report::Verification;
use crate::base::text;
use crate::gate::Approved;
use crate::gate::Chain;

/// Check the chain of approvals from the root to trunk's head, offline
///
/// Exits with 1 while trunk has unapproved changes, or the chain is forked or rewound.
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = global.open_offline()?;
    let trunk = control.trunk()?;
    let chain = &control.chain;
    let fault = trunk.reason();
    if args.json {
        json::print(&Verification::of(chain, &trunk));
        return Ok(exit_code(fault.is_none()));
    }

    // A long chain is printed with one write, and not one for each line.
    let list = terminal::capture(|| {
        for approval in chain.approvals() {
            print_approval(chain, approval);
        }
    });
    terminal::print(format_args!("{list}"));
    for rejection in &chain.rejections {
        let verdict = paint(YELLOW, format!("is not an approval: {}", rejection.reason));
        say!("{} {verdict}", rejection.commit.short());
    }
    if let Some(fault) = &fault {
        say!("\n{}", paint(RED, fault));
    } else {
        let count = text::count(chain.approvals().len() - 1, "approval");
        let verdict = format!("{} is approved: {count} from the root", trunk.name);
        say!("\n{}", paint(GREEN, verdict));
    }
    Ok(exit_code(fault.is_none()))
}

fn print_approval(chain: &Chain, approval: &Approved) {
    say!(
        "{} {} {}  {}",
        approval.commit.short(),
        paint(DIM, local_time(approval.at, "%Y-%m-%d %H:%M")),
        text::line(&approval.signer.principal),
        text::short(&approval.subject, 72)
    );
    for endorser in chain.endorsers(approval.commit) {
        say!("           endorsed by {}", text::line(&endorser.principal));
    }
    for line in [approval.projects.describe(), approval.targets.describe()].concat() {
        say!("           {line}");
    }
    for line in &approval.runs {
        say!("           runs {}", text::line(line));
    }
}
