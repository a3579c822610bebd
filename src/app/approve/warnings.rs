//! What a signer should know, although none of it stops the approval.

use anyhow::Result;

use super::{Action, ApprovalRequest};
use crate::app::board::Trunk;
use crate::app::briefing::skills;
use crate::app::control_repo::ControlRepo;
use crate::app::review::terms::describe_quorum;
use crate::app::tickets::Template;
use crate::base::text;
use crate::gate::ApprovalDraft;
use crate::gate::signers::Signers;
use crate::git::Repo;
use crate::git::TreeEdits;
use crate::model::halt::Halt;
use crate::model::layout::{self, SIGNERS};
use crate::model::task_status::State;

pub fn collect(
    control: &ControlRepo,
    trunk: &Trunk,
    request: &ApprovalRequest<'_, '_>,
    draft: &ApprovalDraft,
) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for task in &request.tasks {
        if !matches!(
            task.state,
            State::Review | State::Merged | State::Delivered | State::Done
        ) {
            warnings.push(format!(
                "The work of {} is not in review: its state is {}; {}",
                task.facts.id,
                task.state,
                task.reason_text()
            ));
        }
    }
    let is_for_a_task = !request.tasks.is_empty() || matches!(request.action, Action::Undo(_));
    if is_for_a_task && !trunk.unapproved.is_empty() {
        let paths = text::some_of(trunk.unapproved.iter().map(|path| &**path));
        warnings.push(format!(
            "This also covers what is on {} already: {paths}",
            trunk.name
        ));
    }
    if draft.changes_rules() {
        warnings.extend(paths_without_files(&control.repo, draft)?);
        let targets = trunk.approved.config.targets.iter();
        for (name, target) in targets.filter(|(_, target)| target.has_quorum()) {
            let quorum = describe_quorum(name, target);
            warnings.push(format!(
                "This changes the config or the signers, so none of it takes force without {quorum}"
            ));
        }
    }
    if let Some(waiting) = trunk.waiting_changes.last() {
        warnings.push(format!(
            "This takes the place of {0}, which awaits its quorum. To add your signature to that: \
             `agentlab endorse {0}`",
            waiting.commit.short()
        ));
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

/// A slip in `paths` would stop a target's deploys, and nothing else would show that.
fn paths_without_files(repo: &Repo, draft: &ApprovalDraft) -> Result<Vec<String>> {
    let empty_tree = repo.edit_tree(None, &TreeEdits::new())?;
    let mut warnings = Vec::new();
    for (name, target) in &draft.config.targets {
        if let Some(on_change) = &target.on_change
            && repo
                .changes_matching(&on_change.paths, empty_tree, draft.tree)?
                .is_empty()
        {
            warnings.push(format!(
                "No file matches the `paths` of {name}, so it has nothing to deploy yet"
            ));
        }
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
