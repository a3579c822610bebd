//! Reads the commits that may be approvals, while other cores check their signatures.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use anyhow::Result;
use parking_lot::Mutex;

use crate::gate::rejection::RejectionReason;
use crate::gate::rule_files::{RuleFileCache, RuleFiles};
use crate::gate::signature::Signature;
use crate::gate::signers::Signers;
use crate::gate::trailers::claims_approval;
use crate::git::{Commit, RawSignature, Repo};
use crate::model::names::Sha;

/// Starting a thread does not pay for fewer commits than this.
const MIN_COMMITS_PER_THREAD: usize = 50;

/// All that is needed from the repo to judge a commit's signature.
pub struct Candidate {
    pub commit: Commit,
    pub rule_files: RuleFiles,
    signature: Option<Arc<Signature>>,
}

impl Candidate {
    pub fn new(
        repo: &Repo,
        commit: Commit,
        signature: Option<RawSignature>,
        cache: &mut RuleFileCache,
    ) -> Result<Self> {
        Ok(Self {
            rule_files: cache.read(repo, commit.tree)?,
            signature: signature.map(Signature::parse).map(Arc::new),
            commit,
        })
    }

    pub(in crate::gate) fn require_signature(&self) -> Result<&Signature, RejectionReason> {
        self.signature.as_deref().ok_or(RejectionReason::Unsigned)
    }
}

/// Returns those of these commits that have an approval's trailers, in the same order.
///
/// `signers` are those in force before the first. They only decide which signatures are worth
/// checking ahead, and have no bearing on what is accepted.
pub fn read_candidates(
    repo: &Repo,
    ids: &[Sha],
    signers: &Arc<Signers>,
    cache: &mut RuleFileCache,
) -> Result<Vec<Candidate>> {
    let (sender, receiver) = mpsc::channel();
    let queue = Mutex::new(receiver);
    thread::scope(|scope| {
        for _ in 1..thread_count(ids.len()) {
            scope.spawn(|| check_signatures(&queue));
        }
        let candidates = read_and_queue(repo, ids, signers.clone(), cache, sender);
        check_signatures(&queue);
        candidates
    })
}

fn thread_count(commits: usize) -> usize {
    let useful = commits / MIN_COMMITS_PER_THREAD;
    if useful < 2 {
        return 1;
    }
    useful.min(thread::available_parallelism().map_or(1, usize::from))
}

fn read_and_queue(
    repo: &Repo,
    ids: &[Sha],
    mut likely_signers: Arc<Signers>,
    cache: &mut RuleFileCache,
    queue: Sender<Arc<Signature>>,
) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for id in ids {
        let signature = repo.signature(*id);
        let commit = repo.commit(*id)?;
        if !claims_approval(&commit) {
            continue;
        }
        let candidate = Candidate::new(repo, commit, signature, cache)?;
        if let Some(signature) = &candidate.signature
            && likely_signers.lists_key_of(signature)
        {
            // The receiver outlives this function, so sending cannot fail.
            let _ = queue.send(signature.clone());
            if let Ok(signers) = &candidate.rule_files.signers {
                likely_signers = signers.clone();
            }
        }
        candidates.push(candidate);
    }
    Ok(candidates)
}

/// Works until the queue is empty and its sender has been dropped.
fn check_signatures(queue: &Mutex<Receiver<Arc<Signature>>>) {
    loop {
        let Ok(signature) = queue.lock().recv() else {
            return;
        };
        signature.matches_own_key();
    }
}
