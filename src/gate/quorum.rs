//! Counts the people behind an approval.

use std::collections::BTreeSet;

use anyhow::Result;

use super::signers::{Signer, Signers};
use crate::git::Repo;
use crate::model::config::{Config, Target};
use crate::model::layout::SIGNERS;
use crate::model::names::{Name, Sha};
use crate::model::reasons::Shortfall;

/// The targets of `rules` whose quorum is needed for code that runs on a target of `config`.
///
/// Beside its own, that is each whose secrets, folders, engine or network it would have.
pub fn quorums_over<'a>(rules: &'a Config, config: &Config, name: &Name) -> Vec<&'a Name> {
    let mut names = Vec::new();
    for (guarded_name, guarded) in rules.targets.iter().filter(|(_, one)| one.has_quorum()) {
        let shares_reach = config.targets.get(name).is_some_and(|target| {
            let preview = target
                .preview
                .as_ref()
                .filter(|preview| preview.needs_signature());
            target.shares_reach_with(guarded)
                || preview.is_some_and(|preview| preview.sandbox(target).shares_reach_with(guarded))
        });
        if guarded_name == name || shares_reach {
            names.push(guarded_name);
        }
    }
    names
}

/// `None` if enough of the target's approvers are among those who have signed.
pub(super) fn shortfall(
    name: &Name,
    target: &Target,
    signers: &Signers,
    signed: &[&Signer],
) -> Option<Shortfall> {
    let mut counted = BTreeSet::new();
    for signer in signed {
        counted.extend(person_behind(signer, target, signers));
    }
    let missing = people_needed(target).checked_sub(counted.len())?;
    let others = &all_people(target, signers) - &counted;
    (missing > 0).then(|| Shortfall {
        target: name.clone(),
        missing,
        people: others.into_iter().collect(),
    })
}

/// Why a quorum of this config could never be met by the signers in this tree, if one could not.
pub fn unmeetable_quorum(repo: &Repo, tree: Sha, config: &Config) -> Result<Option<String>> {
    if !config.targets.values().any(Target::has_quorum) {
        return Ok(None);
    }
    let Some(file) = repo.entry(tree, SIGNERS)? else {
        return Ok(None);
    };
    let signers = repo.parse(file.id, Signers::parse)?.unwrap_or_default();
    for (name, target) in config.targets.iter().filter(|(_, one)| one.has_quorum()) {
        let needed = people_needed(target);
        let people = all_people(target, &signers);
        let listed = people.len();
        if listed < needed {
            let mut unlisted = target.approvers.to_vec();
            unlisted.retain(|name| !people.contains(&name.to_lowercase()));
            let mut missing = String::new();
            if !unlisted.is_empty() {
                missing = format!(", and none for {}", unlisted.join(" or "));
            }
            return Ok(Some(format!(
                "the quorum of {name} is {needed}, and {SIGNERS} has a key of their own for only \
                 {listed} of its approvers{missing}"
            )));
        }
    }
    Ok(None)
}

fn people_needed(target: &Target) -> usize {
    target.quorum.map_or(1, usize::from)
}

fn all_people(target: &Target, signers: &Signers) -> BTreeSet<String> {
    let all = signers.usable.iter();
    all.filter_map(|signer| person_behind(signer, target, signers))
        .collect()
}

/// The approver whose key this is. A key that is listed twice is the first person's, and a line
/// with several names is one person's.
fn person_behind(signer: &Signer, target: &Target, signers: &Signers) -> Option<String> {
    let mut listed = signers.usable.iter();
    let owner = listed.find(|listed| listed.key.key_data() == signer.key.key_data())?;
    let is_approver = |name: &&str| {
        let mut approvers = target.approvers.iter().flat_map(|names| names.split(','));
        target.approvers.is_empty() || approvers.any(|one| one.trim().eq_ignore_ascii_case(name))
    };
    let name = owner.principal.split(',').find(is_approver)?;
    Some(name.to_lowercase())
}
