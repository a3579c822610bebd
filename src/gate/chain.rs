//! The chain of approvals: a pure function of a root and the history.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::runs::RunsEntry;
use super::signature::Signature;
use super::signers::{Signer, Signers};
use crate::base::problem::problem;
use crate::git::{Commit, Repo};
use crate::model::config::Config;
use crate::model::console::{self, Origin};
use crate::model::names::Sha;
use crate::model::{Fault, layout};

pub(super) const SINCE: &str = "Approves-Since";
pub(super) const TREE: &str = "Approves-Tree";
pub(super) const RUNS: &str = "Runs";
pub(super) const SKIPS: &str = "Skips";
/// How many commits are held at once.
const READ_AHEAD: usize = 2000;

/// A commit that the chain accepted. Only this module can make one.
#[derive(Debug)]
pub struct Approved {
    pub commit: Sha,
    pub tree: Sha,
    pub signer: Signer,
    pub at: Timestamp,
    pub subject: String,
    /// Its own, or if that is `unreadable` the one before it.
    pub config: Arc<Config>,
    /// Why this version cannot understand its config or signers. It is an approval all the same, and starts nothing.
    pub unreadable: Option<String>,
    /// Where a passkey may sign the next approval.
    console_url: Option<Origin>,
    pub signers: Arc<Signers>,
    pub since: Vec<Sha>,
    pub runs: Vec<String>,
    pub skips: Vec<String>,
    entries: OnceLock<Vec<RunsEntry>>,
}

/// A commit that has an approval's trailers and is not one.
#[derive(Debug, Clone, serde::Serialize, schemars::JsonSchema)]
pub struct Rejection {
    pub commit: Sha,
    pub reason: String,
}

#[derive(Clone)]
pub struct Chain {
    /// The root first; each comes after those that it names.
    approvals: Vec<Arc<Approved>>,
    positions: HashMap<Sha, usize>,
    /// The approvals that no other names. More than one is a fork.
    tips: BTreeSet<usize>,
    pub rejections: Vec<Rejection>,
    /// The commit up to which history has been read.
    head: Sha,
    /// The root, and the commits of that history which the root does not have.
    commits: Arc<HashSet<Sha>>,
    parsed: Parsed,
}

/// Most approvals share these two files with the one before.
#[derive(Clone, Default)]
struct Parsed {
    configs: HashMap<Sha, Arc<Config>>,
    signers: HashMap<Sha, Arc<Signers>>,
}

/// A commit that may be an approval.
struct Candidate {
    commit: Commit,
    signature: Option<Signature>,
}

impl Candidate {
    fn read(repo: &Repo, id: Sha) -> Result<Self> {
        Ok(Self {
            commit: repo.commit(id)?,
            signature: Signature::of(repo, id),
        })
    }
}

/// Why a commit is not an approval; the outer error is a repo that cannot be read.
type Verdict<T> = Result<Result<T, String>>;

impl Chain {
    pub fn new(repo: &Repo, root: Sha) -> Result<Self> {
        let not_a_root = |cause: &str| {
            problem(
                format!("{} cannot be the root: {cause}", root.short()),
                "run `agentlab trust` with a commit that is signed by a key in its own allowed_signers",
            )
        };
        if !repo.has_commit(root) {
            return Err(not_a_root("this repo has no such commit"));
        }
        let mut parsed = Parsed::default();
        let approval = judge(repo, &Candidate::read(repo, root)?, &[], &mut parsed)?
            .map_err(|cause| not_a_root(&cause))?;
        Ok(Self {
            approvals: vec![Arc::new(approval)],
            positions: [(root, 0)].into(),
            tips: [0].into(),
            rejections: Vec::new(),
            head: root,
            commits: Arc::new([root].into()),
            parsed,
        })
    }

    /// The oldest commit in the history of `head` that could be a root.
    pub fn first_root(repo: &Repo, head: Sha) -> Result<Option<Sha>> {
        find_root(repo, repo.commits(head, &[])?, |_| true)
    }

    /// A later commit that could be a root, under a key that no approval lists. Replacing a lost key leaves one.
    pub fn rival_root(&self, repo: &Repo) -> Result<Option<Sha>> {
        let later = repo.commits(self.head, &[self.root().commit])?.into_iter();
        find_root(
            repo,
            later.filter(|id| !self.positions.contains_key(id)),
            |root| {
                !self
                    .approvals
                    .iter()
                    .any(|approval| approval.signers.lists(&root.signer.key))
            },
        )
    }

    /// Reads the history of `head`. Only what is new is read, unless trunk was rewritten.
    ///
    /// False if `head` does not descend from the root, which is then the whole chain.
    pub fn advance(&mut self, repo: &Repo, head: Sha) -> Result<bool> {
        if !repo.contains(head, self.head)? {
            *self = Self::new(repo, self.root().commit)?;
            if !repo.contains(head, self.head)? {
                return Ok(false);
            }
        }
        let new_commits = repo.commits(head, &[self.head])?;
        for ids in new_commits.chunks(READ_AHEAD) {
            let read = |repo: &Repo, id: &Sha| {
                let commit = repo.commit(*id)?;
                let has_trailers = [SINCE, TREE, RUNS]
                    .iter()
                    .any(|key| !commit.trailers(key).is_empty());
                Ok((has_trailers && !self.positions.contains_key(id)).then(|| {
                    let signature = Signature::of(repo, *id);
                    signature
                        .iter()
                        .for_each(|signature| self.last().signers.prepare(signature));
                    Candidate { commit, signature }
                }))
            };
            for candidate in repo.read_each(ids, read)?.into_iter().flatten() {
                match self.consider(repo, &candidate)? {
                    Ok(approval) => self.accept(approval),
                    Err(reason) => self.rejections.push(Rejection {
                        commit: candidate.commit.id,
                        reason,
                    }),
                }
            }
        }
        if !new_commits.is_empty() {
            Arc::make_mut(&mut self.commits).extend(new_commits);
        }
        self.head = head;
        Ok(true)
    }

    /// Whether a commit is in the history that has been read.
    pub fn is_in_history(&self, repo: &Repo, commit: Sha) -> Result<bool> {
        Ok(self.commits.contains(&commit) || repo.contains(self.root().commit, commit)?)
    }

    /// The commit up to which history has been read.
    pub fn head(&self) -> Sha {
        self.head
    }

    pub fn root(&self) -> &Arc<Approved> {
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

    /// The approvals that name this one, directly or through others.
    pub fn following(&self, commit: Sha) -> HashSet<Sha> {
        let mut following = HashSet::new();
        for approval in &self.approvals {
            if approval
                .since
                .iter()
                .any(|named| *named == commit || following.contains(named))
            {
                following.insert(approval.commit);
            }
        }
        following
    }

    pub fn tips(&self) -> Vec<&Arc<Approved>> {
        self.tips.iter().map(|&tip| &self.approvals[tip]).collect()
    }

    /// The approval in force: the last one, or during a fork the last one before it.
    pub fn current(&self) -> &Arc<Approved> {
        self.before_fork(self.tips.clone())
    }

    /// The approvals, on all sides, of the fork that this one joins.
    pub fn joined_by(&self, approval: &Approved) -> &[Arc<Approved>] {
        let base = self.before_fork(
            approval
                .since
                .iter()
                .map(|commit| self.positions[commit])
                .collect(),
        );
        let sides = self.positions[&base.commit] + 1..self.positions[&approval.commit];
        self.approvals
            .get(sides)
            .filter(|_| approval.since.len() > 1)
            .unwrap_or_default()
    }

    fn before_fork(&self, mut frontier: BTreeSet<usize>) -> &Arc<Approved> {
        while frontier.len() > 1 {
            let latest = frontier.pop_last().unwrap_or_default();
            frontier.extend(
                self.approvals[latest]
                    .since
                    .iter()
                    .map(|commit| self.positions[commit]),
            );
        }
        &self.approvals[frontier.first().copied().unwrap_or_default()]
    }

    fn consider(&mut self, repo: &Repo, candidate: &Candidate) -> Verdict<Approved> {
        let commit = &candidate.commit;
        if commit.trailers(TREE) != [commit.tree.to_string()] {
            return Ok(Err(format!(
                "its {TREE} is not its own tree, {}; was it rebased or cherry-picked?",
                commit.tree
            )));
        }
        let mut previous = Vec::new();
        for named in commit.trailers(SINCE) {
            match named
                .parse()
                .ok()
                .and_then(|named| self.position(named))
                .map(|position| &self.approvals[position])
            {
                Some(approval)
                    if commit.parents.contains(&approval.commit)
                        || repo.contains(commit.id, approval.commit)? =>
                {
                    previous.push(approval.clone())
                }
                Some(_) => return Ok(Err(format!("it does not descend from its {SINCE}"))),
                None => {
                    return Ok(Err(format!(
                        "its {SINCE} is not the full id of an approval"
                    )));
                }
            }
        }
        if previous.is_empty() {
            return Ok(Err(format!("it has no {SINCE}")));
        }
        let verdict = judge(repo, candidate, &previous, &mut self.parsed)?;
        let Ok(new) = &verdict else {
            return Ok(verdict);
        };
        // With `commit.gpgsign`, picking an approval again after a revert signs a copy that has the right tree.
        for old in &self.approvals[self.positions[&new.since[0]] + 1..] {
            let is_same = (old.tree, &old.since, &old.runs) == (new.tree, &new.since, &new.runs);
            if is_same && repo.contains(new.commit, old.commit)? {
                return Ok(Err(format!(
                    "it repeats the approval {}; was it cherry-picked?",
                    old.commit.short()
                )));
            }
        }
        Ok(verdict)
    }

    fn accept(&mut self, approval: Approved) {
        for commit in &approval.since {
            self.tips.remove(&self.positions[commit]);
        }
        self.tips.insert(self.approvals.len());
        self.positions.insert(approval.commit, self.approvals.len());
        self.approvals.push(Arc::new(approval));
    }
}

impl Approved {
    /// Which of this approval's signers has signed a later commit.
    fn vouch_for(&self, signature: &Signature, commit: &Commit) -> Result<Signer, String> {
        self.signers
            .verify(signature, commit.committed_at, self.console_url.as_ref())
            .cloned()
    }

    /// What each `Runs:` line means at this commit.
    pub fn entries(&self, repo: &Repo) -> Result<&[RunsEntry]> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let resolve = |line: &String| match &self.unreadable {
            Some(cause) => Ok(RunsEntry::refused(
                line,
                format!("this agentlab cannot understand its approval ({cause})"),
            )),
            None => RunsEntry::resolve(repo, self.tree, &self.config, line),
        };
        let entries = self.runs.iter().map(resolve).collect::<Result<_>>()?;
        Ok(self.entries.get_or_init(|| entries))
    }
}

/// An agent's commit may be rebased or squashed, and so signed, by a person who never read its message.
pub fn vet_agent_message(message: &str) -> Result<()> {
    let message = message.to_lowercase();
    ensure!(
        ![SINCE, TREE]
            .iter()
            .any(|key| message.contains(&key.to_lowercase())),
        "a commit message imitates an approval"
    );
    Ok(())
}

/// The config of a tree that is not approved, to show or check it. It grants nothing.
pub fn read_config(repo: &Repo, tree: Sha) -> Verdict<Arc<Config>> {
    read(
        repo,
        tree,
        layout::CONFIG,
        Config::parse,
        &mut HashMap::new(),
    )
}

fn find_root(
    repo: &Repo,
    commits: impl IntoIterator<Item = Sha>,
    is_wanted: impl Fn(&Approved) -> bool,
) -> Result<Option<Sha>> {
    let mut parsed = Parsed::default();
    for id in commits {
        let candidate = Candidate::read(repo, id)?;
        if candidate.signature.is_some()
            && judge(repo, &candidate, &[], &mut parsed)?.is_ok_and(|root| is_wanted(&root))
        {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

/// With no `previous`, the commit is judged as a root: by its own signers.
fn judge(
    repo: &Repo,
    Candidate { commit, signature }: &Candidate,
    previous: &[Arc<Approved>],
    parsed: &mut Parsed,
) -> Verdict<Approved> {
    let config = read(
        repo,
        commit.tree,
        layout::CONFIG,
        Config::parse,
        &mut parsed.configs,
    )?;
    let signers = read(
        repo,
        commit.tree,
        layout::SIGNERS,
        Signers::parse,
        &mut parsed.signers,
    )?;
    let console_url = match &config {
        Ok(config) => config.console.url.clone(),
        Err(_) => read(
            repo,
            commit.tree,
            layout::CONFIG,
            console::url_in_config,
            &mut HashMap::new(),
        )?
        .ok()
        .and_then(|url| (*url).clone()),
    };
    let verdict = || {
        let signature = signature.as_ref().ok_or("it is not signed")?;
        let signers = signers?;
        let mut unreadable = None;
        if !signers
            .usable
            .iter()
            .any(|signer| signer.is_valid_at(commit.committed_at))
        {
            match signers.unusable.first() {
                // A later version may be able to use a line that this one cannot. A root has to be of use now.
                Some(fault) if !previous.is_empty() => unreadable = Some(fault.at(layout::SIGNERS)),
                Some(fault) => return Err(fault.at(layout::SIGNERS)),
                None => return Err(format!("{} lists no usable key", layout::SIGNERS)),
            }
        }
        let config = match (config, previous.first()) {
            (Ok(config), _) => config,
            (Err(cause), Some(before)) => {
                unreadable = Some(cause);
                before.config.clone()
            }
            (Err(cause), None) => return Err(cause),
        };
        let signer = match previous.first() {
            Some(before) => before.vouch_for(signature, commit)?,
            None => signers
                .verify(signature, commit.committed_at, console_url.as_ref())?
                .clone(),
        };
        // Every side of a fork must list the key, or a revoked key could fork its way back in.
        for side in previous.iter().skip(1) {
            side.vouch_for(signature, commit)?;
        }

        let lines = |key| match previous {
            [] => Vec::new(),
            _ => commit
                .trailers(key)
                .into_iter()
                .collect::<indexmap::IndexSet<_>>()
                .into_iter()
                .collect(),
        };
        Ok(Approved {
            commit: commit.id,
            tree: commit.tree,
            signer,
            at: commit.committed_at,
            subject: commit.subject().into(),
            config,
            unreadable,
            console_url,
            signers,
            since: previous.iter().map(|approval| approval.commit).collect(),
            runs: lines(RUNS),
            skips: lines(SKIPS),
            entries: OnceLock::new(),
        })
    };
    Ok(verdict())
}

fn read<T>(
    repo: &Repo,
    tree: Sha,
    path: &str,
    parse: fn(&[u8]) -> Result<T, Fault>,
    cache: &mut HashMap<Sha, Arc<T>>,
) -> Verdict<Arc<T>> {
    let Some(entry) = repo.entry(tree, path)?.filter(|entry| entry.is_regular()) else {
        return Ok(Err(format!("there is no file {path}")));
    };
    if let Some(known) = cache.get(&entry.id) {
        return Ok(Ok(known.clone()));
    }
    let parsed = repo.parse(entry.id, parse)?.map_err(|fault| fault.at(path));
    Ok(parsed.map(|value| cache.entry(entry.id).or_insert(Arc::new(value)).clone()))
}
