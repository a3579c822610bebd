//! The checks of the repo itself: its remote, its approvals, the signing key and the reading.

use anyhow::{Result, anyhow, ensure};

use super::{Grade, Report};
use crate::app::board::Trunk;
use crate::app::briefing::{reading, skills};
use crate::app::control_repo::ControlRepo;
use crate::app::signing_key;
use crate::base::problem::problem;
use crate::base::text;
use crate::gate::{self, Chain};
use crate::git::Repo;
use crate::model::layout::SIGNERS;

pub fn check(report: &mut Report, control: &ControlRepo, trunk: &Trunk) -> Result<()> {
    let repo = &control.repo;
    if let Some(upstream) = &repo.upstream {
        match repo.fetch() {
            Ok(()) => report.pass("remote", format!("trunk is {}'s", upstream.remote)),
            Err(error) => report.fail("remote", error),
        }
    }
    check_approvals(report, repo, trunk)?;
    check_signing(report, control, trunk);
    check_skills(report, repo, trunk)?;
    check_reading(report, repo, trunk)
}

fn check_approvals(report: &mut Report, repo: &Repo, trunk: &Trunk) -> Result<()> {
    match trunk.reason() {
        None => report.pass("approvals", format!("{} is approved", trunk.name)),
        Some(reason) if trunk.halt.is_some() => report.fail("approvals", anyhow!("{reason}")),
        Some(reason) => report.warn("approvals", anyhow!("{reason}")),
    }
    if let Err(cause) = gate::read_config(repo, trunk.tree)? {
        report.warn("config on trunk", anyhow!("{cause}"));
    }
    for fault in &trunk.approved.signers.unusable {
        report.warn("signers", anyhow!(fault.at(SIGNERS)));
    }
    Ok(())
}

fn check_signing(report: &mut Report, control: &ControlRepo, trunk: &Trunk) {
    // A server should have no approving key, so it is a failure only if one is named.
    let grade = match signing_key::configured(&control.repo) {
        Some(_) => Grade::Fail,
        None => Grade::Warn,
    };
    report.add("signing", grade, sign_test_commit(control, trunk));
    for path in signing_key::unprotected(&control.repo, &trunk.approved.signers) {
        let path = path.display();
        let fact = format!("{path} has no passphrase, so any program that runs as you can approve");
        let hint = format!("run `ssh-keygen -p -f {path}`, or approve with a security key");
        report.warn("key protection", problem(fact, hint));
    }
}

/// The commit is on no branch and has no trailers, so it approves nothing.
fn sign_test_commit(control: &ControlRepo, trunk: &Trunk) -> Result<String> {
    let repo = &control.repo;
    let key = signing_key::for_approving(repo, &control.chain)?;
    let message = "Test the signing key\n";
    let commit = repo.commit_as_person(trunk.approved.tree, &[], message, Some(&key))?;
    ensure!(
        Chain::new(repo, commit).is_ok(),
        "{key} signs, but its signature is not accepted; has it expired in {SIGNERS}?"
    );
    Ok(format!("{key} signs, and is an allowed signer"))
}

fn check_skills(report: &mut Report, repo: &Repo, trunk: &Trunk) -> Result<()> {
    let approved = &trunk.approved;
    for agent in approved.config.agents.keys() {
        if let Err(cause) = skills::find(repo, approved.tree, &approved.config, agent)? {
            report.fail(&format!("skills for {agent}"), anyhow!("{cause}"));
        }
    }
    Ok(())
}

/// Reports the first fault in any agent's reading, or else the length of the shortest.
fn check_reading(report: &mut Report, repo: &Repo, trunk: &Trunk) -> Result<()> {
    let mut lengths = Vec::new();
    for agent in trunk.approved.config.agents.keys() {
        match reading::gather(repo, trunk.reading_source(), agent)? {
            Ok(documents) => lengths.push(documents.len()),
            Err(cause) => {
                report.fail("reading", anyhow!("{cause}"));
                return Ok(());
            }
        }
    }
    let shortest = lengths.into_iter().min().unwrap_or(0);
    report.pass("reading", text::count(shortest, "document"));
    Ok(())
}
