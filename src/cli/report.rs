use std::process::ExitCode;

use anyhow::Result;

use super::GlobalArgs;
use super::terminal::{say, warn};
use crate::app::client_report::{ClientReport, ClientReportRequest};
use crate::base::clock;
use crate::model::calendar::Month;
use crate::model::names::Name;
use crate::web::render_client_report;

/// Print a page for a client, of what was approved, delivered and deployed in a month
///
/// It is one HTML file that loads nothing, and has nothing of any other client's. What it leaves out
/// is listed on standard error.
#[derive(clap::Args)]
pub struct Args {
    /// Whose report it is
    #[arg(long, value_name = "NAME")]
    client: Name,
    /// Which month, in the config's time zone [default: this one]
    #[arg(long, value_name = "YYYY-MM", num_args = 0..=1)]
    month: Option<Month>,
    /// Also show the client what the models cost
    #[arg(long)]
    costs: bool,
}

pub fn run(global: &GlobalArgs, args: Args) -> Result<ExitCode> {
    let (control, board) = global.board_to_show()?;
    let now = clock::now();
    let this_month = board.trunk.approved.config.timezone.month_of(now);
    let request = ClientReportRequest {
        client: args.client,
        month: args.month.unwrap_or(this_month),
        with_costs: args.costs,
        now,
    };
    let report = ClientReport::of(&control, &board, request)?;
    say!("{}", render_client_report(&report));
    for what in &report.left_out {
        warn(format!("The page leaves out {what}."));
    }
    Ok(ExitCode::SUCCESS)
}
