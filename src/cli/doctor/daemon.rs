//! What the daemon knows of an image that the engine lacks.

use anyhow::anyhow;

use super::Report;
use crate::app::control_repo::ControlRepo;
use crate::base::problem::problem;
use crate::git::ledger::Ledger;
use crate::model::names::Name;

/// Says that the daemon has failed to make it for one of the `agents`, or is making it now. Returns
/// whether there was that to say.
pub fn explain_absence(
    report: &mut Report,
    check: &str,
    control: &ControlRepo,
    agents: &[Name],
) -> bool {
    let mut ledger = Ledger::default();
    // A ledger that cannot be read has a check of its own.
    let _ = ledger.refresh(&control.repo);
    let failures = &ledger.daemon.holds.workspaces;
    if let Some(cause) = agents.iter().find_map(|agent| failures.get(agent)) {
        report.fail(check, anyhow!("the daemon's last try failed: {cause}"));
        return true;
    }
    let in_preparation = control.state_dir.agents_in_preparation();
    if agents.iter().any(|agent| in_preparation.contains(agent)) {
        let hint = "its log shows how far it is";
        report.warn(check, problem("the daemon is making it now", hint));
        return true;
    }
    false
}
