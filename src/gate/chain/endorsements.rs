//! Endorsements, and what waits for them.
//!
//! An approval that changes the config or the signers is not in the chain until it has every quorum
//! that was in force before it. So nobody can lower a quorum, or add a key, alone. Any other
//! approval is in the chain at once, and only what it runs on a target with a quorum must wait.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use ssh_key::PublicKey;

use super::candidates::Candidate;
use super::{Approved, Chain, Verdict};
use crate::gate::quorum::{quorums_over, shortfall};
use crate::gate::rejection::RejectionReason;
use crate::gate::signers::Signer;
use crate::gate::trailers::ENDORSES;
use crate::git::Repo;
use crate::model::names::{Name, Sha};
use crate::model::reasons::Shortfall;

#[derive(Clone, Default)]
pub(super) struct Endorsements {
    signers: HashMap<Sha, Vec<Signer>>,
    /// The changes to the rules that lack a quorum, oldest first.
    waiting: Vec<Arc<Approved>>,
    /// For each approval on a side of a fork, the position of the one that joined the fork.
    joins: HashMap<Sha, usize>,
}

impl Endorsements {
    pub fn drop_waiting(&mut self) {
        self.waiting.clear();
    }
}

impl Chain {
    /// Takes an approval into the chain, unless it must wait for endorsements.
    pub(super) fn accept_or_hold(&mut self, approval: Arc<Approved>) {
        if !self.shortfalls_of_change(&approval).is_empty() {
            self.endorsements.waiting.push(approval);
            return;
        }
        self.accept(approval.clone());
        let position = self.approvals.len() - 1;
        let sides: Vec<Sha> = self
            .joined_by(&approval)
            .iter()
            .map(|side| side.commit)
            .collect();
        for side in sides {
            self.endorsements.joins.insert(side, position);
        }
    }

    pub(super) fn take_endorsement(&mut self, repo: &Repo, candidate: &Candidate) -> Verdict<()> {
        let commit = &candidate.commit;
        let named = match &commit.trailers(ENDORSES)[..] {
            [value] => value.parse().ok().and_then(|id| self.signed_approval(id)),
            _ => None,
        };
        let Some(approval) = named.cloned() else {
            return Ok(Err(RejectionReason::UnknownEndorsed));
        };
        if !repo.contains(commit.id, approval.commit)? {
            return Ok(Err(RejectionReason::UnknownEndorsed));
        }
        // A person signs whatever they rebase or amend, perhaps without reading its message.
        let changes_nothing = match commit.parents[..] {
            [parent] => repo.tree_of(parent)? == commit.tree,
            _ => false,
        };
        if !changes_nothing || commit.authored_at != commit.committed_at {
            return Ok(Err(RejectionReason::NotOnlyAnEndorsement));
        }
        // A key that has been revoked since adds nothing. Each quorum counts only its own keys.
        let mut verdict = self.current().endorser(candidate);
        for side in self.tips() {
            verdict = verdict.or_else(|_| side.endorser(candidate));
        }
        let signer = match verdict {
            Ok(signer) => signer.clone(),
            Err(reason) => return Ok(Err(reason)),
        };
        let endorsements = &mut self.endorsements;
        endorsements
            .signers
            .entry(approval.commit)
            .or_default()
            .push(signer);
        let is_it = |other: &Arc<Approved>| other.commit == approval.commit;
        if let Some(position) = endorsements.waiting.iter().position(is_it) {
            endorsements.waiting.remove(position);
            self.accept_or_hold(approval);
        }
        Ok(Ok(()))
    }

    /// An approval of the chain, or one that waits for its quorum.
    pub fn signed_approval(&self, commit: Sha) -> Option<&Arc<Approved>> {
        let mut waiting = self.endorsements.waiting.iter();
        self.approval(commit)
            .or_else(|| waiting.find(|approval| approval.commit == commit))
    }

    /// The changes to the rules that lack a quorum, and that nothing has been approved after.
    pub fn waiting_changes(&self) -> Vec<&Arc<Approved>> {
        let tips: Vec<Sha> = self.tips().iter().map(|tip| tip.commit).collect();
        let mut waiting: Vec<_> = self.endorsements.waiting.iter().collect();
        waiting.retain(|approval| tips.iter().all(|tip| approval.since.contains(tip)));
        waiting
    }

    pub fn endorsers(&self, approval: Sha) -> &[Signer] {
        self.endorsements
            .signers
            .get(&approval)
            .map_or(&[], Vec::as_slice)
    }

    /// What keeps a change to the rules from taking force.
    pub fn shortfalls_of_change(&self, approval: &Approved) -> Vec<Shortfall> {
        let mut shortfalls = Vec::new();
        if !approval.changes_rules {
            return shortfalls;
        }
        for rules in self.rules_over(approval) {
            let targets = rules.config.targets.iter();
            for (name, _) in targets.filter(|(_, target)| target.has_quorum()) {
                shortfalls.extend(self.shortfall(approval, rules, name));
            }
        }
        shortfalls
    }

    /// What keeps this approval's code from running on a target.
    pub fn shortfall_on(&self, approval: &Approved, target: &Name) -> Option<Shortfall> {
        self.shortfalls_on(approval, target).into_iter().next()
    }

    /// Each quorum that an approval lacks, for its changes to the rules or on these targets.
    pub fn shortfalls(&self, approval: &Approved, targets: &[Name]) -> Vec<Shortfall> {
        let mut shortfalls = self.shortfalls_of_change(approval);
        for target in targets {
            shortfalls.extend(self.shortfalls_on(approval, target));
        }
        shortfalls.sort();
        shortfalls.dedup();
        shortfalls
    }

    /// What [`Self::shortfalls`] would be if this key endorsed the approval.
    pub fn shortfalls_after(
        &self,
        key: &PublicKey,
        approval: &Approved,
        targets: &[Name],
    ) -> Vec<Shortfall> {
        let mut endorsed = self.clone();
        let endorsers = endorsed
            .endorsements
            .signers
            .entry(approval.commit)
            .or_default();
        for tip in self.tips() {
            let listed = tip.signers.usable.iter();
            let with_key = listed.filter(|signer| signer.key.key_data() == key.key_data());
            endorsers.extend(with_key.cloned());
        }
        endorsed.shortfalls(approval, targets)
    }

    fn shortfalls_on(&self, approval: &Approved, target: &Name) -> Vec<Shortfall> {
        let mut shortfalls = Vec::new();
        for rules in self.rules_over(approval) {
            for name in quorums_over(&rules.config, &approval.config, target) {
                shortfalls.extend(self.shortfall(approval, rules, name));
            }
        }
        shortfalls
    }

    /// The latest approval, up to `last`, for all of whose files the target's quorum has signed.
    ///
    /// Without a quorum, that is `last` itself.
    pub fn last_trusted<'a>(
        &'a self,
        repo: &Repo,
        target: &Name,
        last: &'a Arc<Approved>,
    ) -> Result<&'a Arc<Approved>> {
        if quorums_over(&last.config, &last.config, target).is_empty() {
            return Ok(last);
        }
        let end = self.position(last.commit).unwrap_or(0);
        for approval in self.approvals[..=end].iter().rev() {
            let mut entries = approval.entries(repo)?.iter();
            let mut previews = approval.targets.previews.iter();
            let is_for_target = entries.any(|entry| entry.target() == Some(target))
                || previews.any(|line| line.target == *target);
            if approval.changes_rules
                || (is_for_target && self.shortfall_on(approval, target).is_none())
            {
                return Ok(approval);
            }
        }
        Ok(self.first())
    }

    fn shortfall(&self, approval: &Approved, rules: &Approved, name: &Name) -> Option<Shortfall> {
        let mut signed = vec![&approval.signer];
        signed.extend(self.endorsers(approval.commit));
        shortfall(name, &rules.config.targets[name], &rules.signers, &signed)
    }

    /// The approvals whose quorums count for this one: those just before it. Anybody can fork from
    /// before there was a quorum, so a side of a fork is also held to the approval that joined it.
    fn rules_over<'a>(&'a self, approval: &'a Approved) -> impl Iterator<Item = &'a Approved> {
        let join = self.endorsements.joins.get(&approval.commit).copied();
        let positions = self.positions_named_by(approval).chain(join);
        positions.map(|position| &*self.approvals[position])
    }
}
