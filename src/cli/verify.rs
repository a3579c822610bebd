use std::process::ExitCode;

use anyhow::Result;

use super::terminal::{self, DIM, GREEN, RED, YELLOW, local_time, paint, say};
use super::{GlobalArgs, exit_code, json};
use crate::app::report::Verification;
use crate::base::text;
use crate::gate::Approved;

/// Check the chain of approvals from the root to trunk's head, offline
///
/// Exits with 1 while trunk has unapproved changes, or the chain is forked or rewound.
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, help = "Print JSON")]
    json: bool,
}

pub fn run(place: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let mut control = place.open_offline()?;
    let trunk = control.trunk()?;
    let (chain, reason) = (&control.chain, trunk.reason());
    if args.json {
        json::print(&Verification::of(chain, &trunk));
        return Ok(exit_code(reason.is_none()));
    }

    let list = terminal::capture(|| {
        chain
            .approvals()
            .iter()
            .for_each(|approval| print(approval))
    });
    terminal::print(format_args!("{list}"));
    for rejection in &chain.rejections {
        say!(
            "{} {}",
            rejection.commit.short(),
            paint(YELLOW, format!("is not an approval: {}", rejection.reason))
        );
    }
    match &reason {
        Some(reason) => say!("\n{}", paint(RED, reason)),
        None => say!(
            "\n{}",
            paint(
                GREEN,
                format!(
                    "{} is approved: {} from the root",
                    trunk.name,
                    text::count(chain.approvals().len() - 1, "approval")
                )
            )
        ),
    }
    Ok(exit_code(reason.is_none()))
}

fn print(approval: &Approved) {
    let (when, who) = (
        local_time(approval.at, "%Y-%m-%d %H:%M"),
        text::line(&approval.signer.principal),
    );
    say!(
        "{} {} {who}  {}",
        approval.commit.short(),
        paint(DIM, when),
        text::short(&approval.subject, 72)
    );
    approval
        .runs
        .iter()
        .for_each(|line| say!("           runs {}", text::line(line)));
}
