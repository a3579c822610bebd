//! What each client and each project has spent, and its budgets.

use anyhow::Result;

use super::Metrics;
use crate::app::board::Board;
use crate::planner::budgets::BudgetUse;

pub fn add_budgets(metrics: &Metrics, board: &Board) -> Result<()> {
    let clients = board.client_budgets();
    add_each(
        metrics,
        "client",
        clients.map(|(name, used)| (&**name, used)),
    )?;
    let projects = board.project_budgets();
    add_each(
        metrics,
        "project",
        projects.map(|(id, used)| (&*id.name, used)),
    )
}

/// `kind` begins each metric's name, and is its label.
fn add_each<'a>(
    metrics: &Metrics,
    kind: &str,
    uses: impl Iterator<Item = (&'a str, &'a BudgetUse)>,
) -> Result<()> {
    let gauges = |name: &str, help: &str| metrics.gauges(&format!("{kind}_{name}"), kind, help);
    let today = gauges("spend_today_dollars", "What it has cost today.")?;
    let this_month = gauges("spend_month_dollars", "What it has cost this month.")?;
    let daily_budget = gauges("budget_day_dollars", "Its daily budget.")?;
    let monthly_budget = gauges("budget_month_dollars", "Its monthly budget.")?;
    let held = gauges("held", "1 while its own budget holds its tasks.")?;
    for (name, used) in uses {
        let amounts = [
            (&today, Some(used.today)),
            (&this_month, Some(used.this_month)),
            (&daily_budget, used.budget.day),
            (&monthly_budget, used.budget.month),
        ];
        for (gauges, amount) in amounts {
            if let Some(amount) = amount {
                gauges.with_label_values(&[name]).set(amount.dollars());
            }
        }
        let is_held = used.hold().is_some();
        held.with_label_values(&[name]).set(f64::from(is_held));
    }
    Ok(())
}
