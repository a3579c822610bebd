//! The chain of approvals: a pure function of a root and the history.

mod approval;
mod candidates;
mod earlier_history;
mod endorsements;
mod projects;
mod roots;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub use self::approval::Approved;
use self::candidates::{Candidate, read_candidates};
use self::earlier_history::EarlierHistory;
use self::endorsements::Endorsements;
use self::projects::ProjectPositions;
use super::rejection::{Rejection, RejectionReason};
use super::rule_files::RuleFileCache;
use super::trailers::ENDORSES;
use super::trailers::{SINCE, TREE};
use crate::base::problem::refuse;
use crate::git::{Commit, Repo};
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;

/// How many commits are held in memory at once.
const BATCH_SIZE: usize = 2000;

/// The outer error is a repo that cannot be read.
type Verdict<T> = Result<Result<T, RejectionReason>>;

#[derive(Clone)]
pub struct Chain {
    /// Each comes after those that it names. The root is first, unless it continues an earlier chain.
    approvals: Vec<Arc<Approved>>,
    root_position: usize,
    positions: HashMap<Sha, usize>,
    /// The positions of the approvals that no other names. More than one is a fork.
    tips: BTreeSet<usize>,
    projects: ProjectPositions,
    endorsements: Endorsements,
    pub rejections: Vec<Rejection>,
    head: Sha,
    /// The first approval, and the commits that `head` has and that does not.
    commits: Arc<HashSet<Sha>>,
    earlier_history: Arc<Mutex<EarlierHistory>>,
    rule_files: RuleFileCache,
}

impl Chain {
    pub fn new(repo: &Repo, root: Sha) -> Result<Self> {
        let mut rule_files = RuleFileCache::default();
        let approval = roots::require_root(repo, root, &mut rule_files)?;
        if let Some(mut earlier) = roots::chain_continued_by(repo, root)? {
            // The next approval is compared with the root by the values in this cache.
            earlier.rule_files = rule_files;
            return earlier.continue_from(repo, approval);
        }
        Ok(Self {
            approvals: vec![Arc::new(approval)],
            root_position: 0,
            positions: HashMap::from([(root, 0)]),
            tips: BTreeSet::from([0]),
            projects: ProjectPositions::default(),
            endorsements: Endorsements::default(),
            rejections: Vec::new(),
            head: root,
            commits: Arc::new(HashSet::from([root])),
            earlier_history: Arc::default(),
            rule_files,
        })
    }

    /// Makes `root` the root. No later approval may follow one of those before it.
    fn continue_from(mut self, repo: &Repo, root: Approved) -> Result<Self> {
        let commits = repo.commits(root.commit, &[self.head])?;
        Arc::make_mut(&mut self.commits).extend(commits);
        self.head = root.commit;
        self.root_position = self.approvals.len();
        self.tips.clear();
        self.rejections.clear();
        self.endorsements.drop_waiting();
        self.accept(Arc::new(root));
        Ok(self)
    }

    /// Reads the history of `head`. Only what is new is read, unless trunk was rewritten.
    ///
    /// Returns false if `head` does not descend from the root, which is then the whole chain.
    pub fn advance(&mut self, repo: &Repo, head: Sha) -> Result<bool> {
        if head == self.head {
            return Ok(true);
        }
        if !repo.contains(head, self.head)? {
            *self = Self::new(repo, self.root().commit)?;
            if !repo.contains(head, self.head)? {
                return Ok(false);
            }
        }
        let mut new_commits = repo.commits(head, &[self.head])?;
        new_commits.retain(|id| !self.positions.contains_key(id));
        for batch in new_commits.chunks(BATCH_SIZE) {
            let signers = self.last().signers.clone();
            for candidate in read_candidates(repo, batch, &signers, &mut self.rule_files)? {
                let commit = candidate.commit.id;
                let verdict = if candidate.commit.trailers(ENDORSES).is_empty() {
                    let judged = self.judge(repo, &candidate)?;
                    judged.map(|approval| self.accept_or_hold(Arc::new(approval)))
                } else {
                    self.take_endorsement(repo, &candidate)?
                };
                if let Err(reason) = verdict {
                    self.rejections.push(Rejection { commit, reason });
                }
            }
        }

        Arc::make_mut(&mut self.commits).extend(new_commits);
        self.head = head;
        Ok(true)
    }

    /// Returns a commit that is on no branch yet, if it would be the approval in force, one that
    /// waits only for its quorum, or an endorsement.
    pub fn admit(&self, repo: &Repo, commit: Sha) -> Result<Sha> {
        let mut extended = self.clone();
        extended.advance(repo, commit)?;
        let rejection = extended.rejections.last();
        let is_in_fork = extended.position(commit).is_some() && extended.current().commit != commit;
        let approval = extended.signed_approval(commit);
        let reason = if let Some(rejection) = rejection.filter(|last| last.commit == commit) {
            rejection.reason.to_string()
        } else if is_in_fork {
            "it leaves a fork open".into()
        } else if let Some(cause) = approval.and_then(|approval| approval.unreadable.as_ref()) {
            cause.to_string()
        } else {
            return Ok(commit);
        };
        refuse!(
            "this would not be an approval: {reason}",
            "sign with a key in the last approved {SIGNERS}, and keep a usable one there"
        );
    }

    fn judge(&self, repo: &Repo, candidate: &Candidate) -> Verdict<Approved> {
        let commit = &candidate.commit;
        if commit.trailers(TREE) != [commit.tree.to_string()] {
            return Ok(Err(RejectionReason::WrongTree(commit.tree)));
        }
        let previous = match self.named_by(repo, commit)? {
            Ok(previous) => previous,
            Err(reason) => return Ok(Err(reason)),
        };
        let verdict = Approved::after(candidate, &previous);
        if let Ok(approval) = &verdict
            && let Some(original) = self.original_of(repo, approval)?
        {
            return Ok(Err(RejectionReason::Repeated(original)));
        }
        Ok(verdict)
    }

    /// The approvals that a commit names in `Approves-Since`. It must descend from each.
    fn named_by(&self, repo: &Repo, commit: &Commit) -> Verdict<Vec<&Approved>> {
        let mut named = Vec::new();
        for value in commit.trailers(SINCE) {
            let position = value.parse().ok().and_then(|id| self.position(id));
            let Some(position) = position.filter(|position| *position >= self.root_position) else {
                return Ok(Err(RejectionReason::UnknownPrevious));
            };
            let approval = &*self.approvals[position];
            let is_parent = commit.parents.contains(&approval.commit);
            if !is_parent && !repo.contains(commit.id, approval.commit)? {
                return Ok(Err(RejectionReason::NotAfterPrevious));
            }
            named.push(approval);
        }
        Ok(Ok(named))
    }

    /// The approval of which this one is a copy, if any. With `commit.gpgsign`, cherry-picking an
    /// approval again after a revert signs a copy that has the right tree.
    fn original_of(&self, repo: &Repo, new: &Approved) -> Result<Option<Sha>> {
        let previous = self.positions[&new.since[0]];
        // No approval names a tip, so none can have the same `since`.
        if self.tips.contains(&previous) {
            return Ok(None);
        }
        for old in &self.approvals[previous + 1..] {
            let is_same = old.tree == new.tree && old.since == new.since && old.runs == new.runs;
            if is_same && repo.contains(new.commit, old.commit)? {
                return Ok(Some(old.commit));
            }
        }
        Ok(None)
    }

    fn accept(&mut self, approval: Arc<Approved>) {
        for commit in &approval.since {
            self.tips.remove(&self.positions[commit]);
        }
        let position = self.approvals.len();
        self.tips.insert(position);
        self.positions.insert(approval.commit, position);
        self.projects.add(position, &approval);
        self.approvals.push(approval);
    }

    /// The commit up to which history has been read.
    pub fn head(&self) -> Sha {
        self.head
    }

    /// Whether a commit is [`Self::head`] or one of its ancestors.
    pub fn is_in_history(&self, repo: &Repo, commit: Sha) -> Result<bool> {
        if self.commits.contains(&commit) || self.positions.contains_key(&commit) {
            return Ok(true);
        }
        self.earlier_history.lock().contains(repo, self, commit)
    }

    pub fn root(&self) -> &Arc<Approved> {
        &self.approvals[self.root_position]
    }

    /// The root, or the first root of the chains that it continues.
    pub fn first(&self) -> &Arc<Approved> {
        &self.approvals[0]
    }

    /// No approval descends from this one.
    pub fn last(&self) -> &Arc<Approved> {
        &self.approvals[self.approvals.len() - 1]
    }

    pub fn approvals(&self) -> &[Arc<Approved>] {
        &self.approvals
    }

    pub fn position(&self, commit: Sha) -> Option<usize> {
        self.positions.get(&commit).copied()
    }

    pub fn approval(&self, commit: Sha) -> Option<&Arc<Approved>> {
        Some(&self.approvals[self.position(commit)?])
    }

    /// The approvals that name this one, directly or through others.
    pub fn following(&self, commit: Sha) -> HashSet<Sha> {
        let mut following = HashSet::new();
        for approval in &self.approvals {
            let leads_to_commit = |named: &Sha| *named == commit || following.contains(named);
            if approval.since.iter().any(leads_to_commit) {
                following.insert(approval.commit);
            }
        }
        following
    }

    pub fn tips(&self) -> Vec<&Arc<Approved>> {
        self.tips.iter().map(|&tip| &self.approvals[tip]).collect()
    }

    /// The approval in force: the last one, or during a fork the last one before the fork.
    pub fn current(&self) -> &Arc<Approved> {
        &self.approvals[self.fork_base(self.tips.clone())]
    }

    /// The approvals on all sides of the open fork, if there is one.
    pub(super) fn in_open_fork(&self) -> &[Arc<Approved>] {
        &self.approvals[self.fork_base(self.tips.clone()) + 1..]
    }

    /// The approvals on all sides of the fork that this one joins, if it joins one.
    pub fn joined_by(&self, approval: &Approved) -> &[Arc<Approved>] {
        if approval.since.len() < 2 {
            return &[];
        }
        let base = self.fork_base(self.positions_named_by(approval).collect());
        &self.approvals[base + 1..self.positions[&approval.commit]]
    }

    /// The position of the last approval that all of these are, or follow on every path.
    fn fork_base(&self, mut frontier: BTreeSet<usize>) -> usize {
        while let Some(latest) = frontier.pop_last() {
            if frontier.is_empty() {
                return latest;
            }
            frontier.extend(self.positions_named_by(&self.approvals[latest]));
        }
        0
    }

    fn positions_named_by(&self, approval: &Approved) -> impl Iterator<Item = usize> {
        approval.since.iter().map(|commit| self.positions[commit])
    }
}
