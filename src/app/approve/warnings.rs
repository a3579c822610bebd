//! What a signer should know, although none of it stops the approval.

use anyhow::Result;

use crate::app::board::Trunk;
use crate::app::briefing::skills;
use crate::app::control_repo::ControlRepo;
use crate::app::tickets::Template;
use crate::base::text;
use crate::gate::ApprovalDraft;
use crate::gate::signers::Signers;
use crate::git::Repo;
use crate::model::halt::Halt;
use crate::model::layout::{self, SIGNERS};
use crate::model::task_status::{State, TaskStatus};

pub fn collect(
    control: &ControlRepo,
    trunk: &Trunk,
    task: Option<&TaskStatus>,
    draft: &ApprovalDraft,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if let Some(task) = task {
        if !matches!(
            task.state,
            State::Review | State::Merged | State::Delivered | State::Done
        ) {
            let reason = task.reason_text();
            warnings.push(format!(
                "This work is not in review: its state is {}; {reason}",
                task.state
            ));
        }
        if !trunk.unapproved.is_empty() {
            let paths = text::some_of(trunk.unapproved.iter().map(|path| &**path));
            warnings.push(format!(
                "This also covers what is on {} already: {paths}",
                trunk.name
            ));
        }
    }
    if let Some(Halt::Fork(_)) = trunk.halt {
        for side in control.chain.tips() {
            warnings.push(format!(
                "This joins the approval {} by {}: {}",
                side.commit.short(),
                side.signer.principal,
                side.subject
            ));
        }
    }
    warnings.extend(unusable_keys(&control.repo, draft)?);
    for agent in draft.config.agents.keys() {
        if let Err(cause) = skills::find(&control.repo, draft.tree, &draft.config, agent)? {
            warnings.push(format!("{agent} will not work: {cause}"));
        }
    }
    for desk in draft.config.desks.keys() {
        let path = layout::ticket_template(desk);
        let cause = match Template::read(&control.repo, draft.tree, &draft.config, &path)? {
            Some(Ok(_)) => continue,
            Some(Err(fault)) => fault.at(&path),
            None => format!("there is no {path}"),
        };
        warnings.push(format!("The desk {desk} will take no tickets: {cause}"));
    }
    Ok(warnings)
}

/// A warning for each key that will not work, if the approval changes the signers.
fn unusable_keys(repo: &Repo, draft: &ApprovalDraft) -> Result<Vec<String>> {
    let change = draft.changes.iter().find(|change| *change.path == *SIGNERS);
    let Some(file) = change.and_then(|change| change.new) else {
        return Ok(Vec::new());
    };
    let Ok(signers) = repo.parse(file.id, Signers::parse)? else {
        return Ok(Vec::new());
    };
    Ok(signers
        .unusable
        .iter()
        .map(|fault| format!("This key will not work: {}", fault.at(SIGNERS)))
        .collect())
}
