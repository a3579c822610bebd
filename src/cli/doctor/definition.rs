//! Repeats the errors that `check` finds in the approved dev container.

use anyhow::{Result, anyhow};

use super::Report;
use crate::app::containers::inspection::inspect;
use crate::gate::Approved;
use crate::git::Repo;

/// They are warnings here, since the check of the image fails if one of them stops its build.
pub fn check(report: &mut Report, repo: &Repo, approved: &Approved) -> Result<()> {
    for error in inspect(repo, approved.tree, &approved.config)?.errors {
        report.warn("dev container", anyhow!("{error}"));
    }
    Ok(())
}
