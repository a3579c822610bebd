//! The approvals that more people must sign.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Board;
use crate::gate::Approved;
use crate::model::names::{Name, Sha};
use crate::model::reasons::{ExecutionReason, Shortfall};

pub struct AwaitedEndorsement<'a> {
    pub approval: &'a Arc<Approved>,
    /// The targets on which something of it waits.
    pub targets: Vec<Name>,
    pub shortfalls: Vec<Shortfall>,
}

impl AwaitedEndorsement<'_> {
    pub fn describe(&self) -> String {
        let sentences: Vec<String> = self.shortfalls.iter().map(Shortfall::to_string).collect();
        sentences.join("; ")
    }
}

impl Board {
    pub fn awaited_endorsements(&self) -> Vec<AwaitedEndorsement<'_>> {
        if self.client_view.is_some() {
            return Vec::new();
        }
        let chain = self.archive.chain();
        let mut candidates = IndexMap::<Sha, (&Arc<Approved>, Vec<Name>)>::new();
        for approval in self.trunk.waiting_changes.iter().chain([chain.current()]) {
            candidates.insert(approval.commit, (approval, approval.targets.named()));
        }
        for execution in &self.executions {
            let reason = execution
                .condition
                .as_ref()
                .map(|condition| &condition.reason);
            if let Some(ExecutionReason::AwaitsEndorsement { approval, .. }) = reason
                && let Some(approval) = chain.approval(*approval)
                && !execution.is_settled()
            {
                let (_, targets) = candidates
                    .entry(approval.commit)
                    .or_insert((approval, Vec::new()));
                targets.extend(execution.entry.target().cloned());
            }
        }
        let mut awaited = Vec::new();
        for (approval, targets) in candidates.into_values() {
            let shortfalls = chain.shortfalls(approval, &targets);
            if !shortfalls.is_empty() {
                awaited.push(AwaitedEndorsement {
                    approval,
                    targets,
                    shortfalls,
                });
            }
        }
        awaited
    }
}
