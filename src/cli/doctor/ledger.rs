//! Checks that the ledger's history is whole, and mends it.

use anyhow::Result;

use super::{Grade, Report};
use crate::base::problem::problem;
use crate::base::text;
use crate::git::{Repo, ledger};

/// Adds nothing to the report if the ledger is whole.
pub fn check(report: &mut Report, repo: &Repo, fix: bool) {
    let Some(cause) = ledger::damage(repo) else {
        return;
    };
    let result = if fix {
        mend(repo)
    } else {
        Err(problem(
            format!("{} is damaged: {cause}", ledger::BRANCH),
            "run `agentlab doctor --fix`",
        ))
    };
    report.add("ledger", Grade::Fail, result);
}

fn mend(repo: &Repo) -> Result<String> {
    let repair = ledger::repair(repo)?;
    let mut detail = format!(
        "mended, by writing {} again",
        text::count(repair.rewritten, "commit")
    );
    if !repair.incomplete.is_empty() {
        let paths = text::some_of(repair.incomplete.iter().map(String::as_str));
        detail += &format!("; one version of {paths} is lost, and the nearest stands in for it");
    }
    Ok(detail)
}
