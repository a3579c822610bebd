//! A control repo, opened under a root of trust.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::board::Trunk;
use super::board::load::BoardCaches;
use super::index::TaskIndex;
use crate::base::problem::{problem, refuse};
use crate::base::text;
use crate::gate::{Approved, Chain, have_same_rules};
use crate::git::Repo;
use crate::git::ledger::{self, Ledger};
use crate::git::remote::Upstream;
use crate::model::config::Config;
use crate::model::halt::Halt;
use crate::model::layout;
use crate::model::machine::Machine;
use crate::model::names::{RepoPath, Sha};
use crate::model::pause::Pause;
use crate::model::reasons::Shortfall;
use crate::model::spend::Spend;
use crate::store::mask::Mask;
use crate::store::secrets::Secrets;
use crate::store::{Database, Journal, Pin, StateDir};

/// Git's own minimum for an abbreviated id is shorter, but would too easily be a branch's name.
const MIN_ROOT_DIGITS: usize = 7;

/// A repo with its approvals, its ledger and this machine's state.
///
/// It remembers what it has read, so that a board after one more commit costs only that commit.
pub struct ControlRepo {
    pub repo: Repo,
    pub state_dir: StateDir,
    pub database: Option<Database>,
    pub chain: Chain,
    pub ledger: Ledger,
    pub trunk_name: String,
    /// The spending that budgets count. In the daemon, each broker keeps it up to date.
    pub spend: Arc<Mutex<Spend>>,
    /// The daemon reads the agents' branches from this repo, even if there is a remote.
    pub is_daemon: bool,
    /// Whether the root came from this machine's pin, and so follows it.
    follows_pinned_root: bool,
    pub(super) index: TaskIndex,
    pub(super) caches: BoardCaches,
}

/// What another thread needs in order to look into the repo as the daemon sees it.
pub struct RepoSnapshot {
    folder: PathBuf,
    upstream: Option<Upstream>,
    state_dir: StateDir,
    chain: Chain,
    trunk_name: String,
    spend: Arc<Mutex<Spend>>,
}

impl RepoSnapshot {
    /// The result has read no tasks and no ledger. It goes with a board that the daemon has made.
    pub fn open(&self) -> Result<ControlRepo> {
        let mut repo = Repo::open(&self.folder)?;
        repo.upstream = self.upstream.clone();
        let mut control = ControlRepo::new(
            repo,
            self.state_dir.clone(),
            self.state_dir.database()?,
            self.chain.clone(),
            self.trunk_name.clone(),
        );
        control.spend = self.spend.clone();
        Ok(control)
    }
}

impl ControlRepo {
    /// Masks the secrets that this machine has stored, and those of this process's environment.
    pub fn mask(&self, config: &Config) -> Result<Mask> {
        let secrets = Secrets::default();
        secrets.refresh(&self.state_dir)?;
        Ok(secrets.mask(config))
    }

    /// `root` overrides this machine's pin.
    pub fn open(folder: &Path, root: Option<&str>) -> Result<Self> {
        let repo = Repo::open(folder)?;
        let state_dir = StateDir::of(&repo.name(), repo.git_dir())?;
        Self::open_in(repo, state_dir, root)
    }

    /// As [`Self::open`], with this machine's state in `state_dir`.
    pub fn open_in(repo: Repo, state_dir: StateDir, root: Option<&str>) -> Result<Self> {
        let database = state_dir.database()?;
        let pin = read_pin(database.as_ref())?;
        let trunk_name = match &pin {
            Some(pin) => pin.trunk.clone(),
            None => repo.default_branch(),
        };
        let root_commit = match (root, pin) {
            (Some(root), _) => resolve_root(&repo, root)?,
            (None, Some(pin)) => pin.root,
            (None, None) => return Err(no_root(&repo, &trunk_name)),
        };
        let chain = Chain::new(&repo, root_commit)?;
        let mut control = Self::new(repo, state_dir, database, chain, trunk_name);
        control.follows_pinned_root = root.is_none();
        control.follow_pin()?;
        Ok(control)
    }

    fn new(
        repo: Repo,
        state_dir: StateDir,
        database: Option<Database>,
        chain: Chain,
        trunk_name: String,
    ) -> Self {
        // Reading a repo leaves nothing on a machine that stores nothing for it.
        let index_path = database.is_some().then(|| state_dir.index_path());
        Self {
            repo,
            state_dir,
            database,
            chain,
            ledger: Ledger::default(),
            trunk_name,
            spend: Arc::default(),
            is_daemon: false,
            follows_pinned_root: false,
            index: TaskIndex::new(index_path),
            caches: BoardCaches::default(),
        }
    }

    pub fn snapshot(&self) -> RepoSnapshot {
        RepoSnapshot {
            folder: self.repo.folder().into(),
            upstream: self.repo.upstream.clone(),
            state_dir: self.state_dir.clone(),
            chain: self.chain.clone(),
            trunk_name: self.trunk_name.clone(),
            spend: self.spend.clone(),
        }
    }

    /// Holds the new runs of one agent or of all, or lets them start.
    pub fn pause(
        &self,
        config: &Config,
        agent: Option<&str>,
        paused: bool,
        now: Timestamp,
    ) -> Result<()> {
        if let Some(agent) = agent {
            config.require_agent(agent)?;
        }
        let Some(database) = self.own_database()? else {
            let host = &self.ledger.daemon.host_name;
            refuse!(
                "the daemon is another machine's",
                "run this on {host}; from here, `status: draft` holds a task"
            );
        };
        database.set_pause(agent.unwrap_or(Pause::ALL), Pause { paused, at: now })?;
        self.state_dir.wake_daemon()
    }

    /// Takes the root, trunk's name and the remote from the pin, which `agentlab trust` can change.
    pub fn follow_pin(&mut self) -> Result<()> {
        let Some(pin) = read_pin(self.database.as_ref())? else {
            return Ok(());
        };
        if self.follows_pinned_root && pin.root != self.chain.root().commit {
            self.chain = Chain::new(&self.repo, pin.root)?;
        }
        self.trunk_name = pin.trunk.clone();
        self.repo.upstream = pin.remote.map(|remote| Upstream {
            remote,
            trunk: pin.trunk,
            is_everything: false,
        });
        if self.is_daemon || self.repo.upstream.is_none() {
            return Ok(());
        }
        let is_onlooker = !self.is_the_daemons_machine()?;
        if let Some(upstream) = &mut self.repo.upstream {
            upstream.is_everything = is_onlooker;
        }
        Ok(())
    }

    /// The remote's ledger says whose the daemon is, or else this repo's does.
    fn is_the_daemons_machine(&self) -> Result<bool> {
        let remote_head = self.repo.remote_branch(ledger::BRANCH);
        let Some(head) = remote_head.or_else(|| self.repo.local_branch(ledger::BRANCH)) else {
            return Ok(false);
        };
        match (ledger::owner(&self.repo, head)?, &self.database) {
            (Some(owner), Some(database)) => Ok(owner.host == database.host_id()?),
            _ => Ok(false),
        }
    }

    /// Catches up with trunk and its approvals. It takes nothing from the index.
    pub fn trunk(&mut self) -> Result<Trunk> {
        let mut trunk = self.follow_trunk()?;
        trunk.unapproved = unapproved_paths(&self.repo, &trunk)?;
        Ok(trunk)
    }

    /// As [`Self::trunk`], but the index may supply `unapproved`, which a board only displays.
    pub fn trunk_for_board(&mut self) -> Result<Trunk> {
        let mut trunk = self.follow_trunk()?;
        let key = format!("{} {}", trunk.approved.commit, trunk.tree);
        let compute = || unapproved_paths(&self.repo, &trunk);
        trunk.unapproved = self.index.remember("unapproved", &key, compute)?;
        Ok(trunk)
    }

    /// Leaves `unapproved` empty.
    fn follow_trunk(&mut self) -> Result<Trunk> {
        self.follow_pin()?;
        let name = self.trunk_name.clone();
        let Some(head) = self.repo.branch(&name) else {
            refuse!(
                "trunk is the branch {name}, which does not exist",
                "restore it, or run `agentlab trust` if you renamed it"
            );
        };
        let root_is_on_trunk = self.chain.advance(&self.repo, head)?;
        let tree = self.repo.tree_of(head)?;
        let mut waiting_changes = Vec::new();
        for approval in self.chain.waiting_changes() {
            if have_same_rules(&self.repo, approval.tree, tree)? {
                waiting_changes.push(approval.clone());
            }
        }
        Ok(Trunk {
            name,
            head,
            tree,
            unendorsed: self.unendorsed_change(waiting_changes.last(), tree)?,
            waiting_changes,
            approved: self.chain.current().clone(),
            halt: self.halt(root_is_on_trunk)?,
            unapproved: Vec::new(),
        })
    }

    fn unendorsed_change(
        &self,
        waiting: Option<&Arc<Approved>>,
        tree: Sha,
    ) -> Result<Option<(Sha, Shortfall)>> {
        let Some(approval) = waiting else {
            return Ok(None);
        };
        if !approval.covers(&self.repo, tree)? {
            return Ok(None);
        }
        let shortfall = self.chain.shortfalls_of_change(approval).into_iter().next();
        Ok(shortfall.map(|shortfall| (approval.commit, shortfall)))
    }

    /// Whether the daemon is on another machine, and learns of a commit only from the remote.
    pub fn is_daemon_elsewhere(&self) -> bool {
        let upstream = self.repo.upstream.as_ref();
        upstream.is_some_and(|upstream| upstream.is_everything)
    }

    /// Every clone has the same names for a cluster's pods, and only the daemon knows which are busy.
    pub fn require_own_pods(&self, machine: Option<&Machine>) -> Result<()> {
        if let Some(machine) = machine
            && machine.is_cluster()
            && self.is_daemon_elsewhere()
            && let Some(head) = self.repo.remote_branch(ledger::BRANCH)
            && let Some(owner) = ledger::owner(&self.repo, head)?
        {
            let address = &machine.address;
            let host = text::line(&owner.host_name);
            refuse!(
                "the pods at {address} belong to the daemon on {host}",
                "run this there"
            );
        }
        Ok(())
    }

    /// `None` if the daemon is another machine's.
    pub fn own_database(&self) -> Result<Option<&Database>> {
        let Some(database) = &self.database else {
            return Ok(None);
        };
        let is_anothers = self.ledger.daemon.is_other_than(&database.host_id()?);
        Ok((!is_anothers).then_some(database))
    }

    pub fn journal(&self) -> Result<Option<Journal>> {
        match &self.database {
            Some(database) => database.journal(self.chain.root().commit),
            None => Ok(None),
        }
    }

    /// Why nothing may start. It also notes in the journal the latest approval that was seen.
    fn halt(&self, root_is_on_trunk: bool) -> Result<Option<Halt>> {
        let root = self.chain.root().commit;
        if !root_is_on_trunk {
            return Ok(Some(Halt::Rewound(root)));
        }
        let journal = self.journal()?;
        if let Some(journal) = journal {
            for approval in [journal.seen, journal.start] {
                if self.chain.position(approval).is_none() {
                    return Ok(Some(Halt::Rewound(approval)));
                }
            }
        }
        let tips: Vec<Sha> = self.chain.tips().iter().map(|tip| tip.commit).collect();
        // `seen` stays put during a fork, or trunk could be rewound to the other side unnoticed.
        let [tip] = tips[..] else {
            return Ok(Some(Halt::Fork(tips)));
        };
        if let Some(database) = &self.database
            && let Some(journal) = journal
            && journal.seen != tip
        {
            database.advance_seen(root, journal.seen, tip)?;
        }
        let unreadable = self.chain.current().unreadable.clone();
        Ok(unreadable.map(|cause| Halt::Unreadable {
            approval: tip,
            cause: cause.to_string(),
        }))
    }
}

fn read_pin(database: Option<&Database>) -> Result<Option<Pin>> {
    match database {
        Some(database) => database.pin(),
        None => Ok(None),
    }
}

fn unapproved_paths(repo: &Repo, trunk: &Trunk) -> Result<Vec<RepoPath>> {
    let changes = trunk.approved.changes_to(repo, trunk.tree)?;
    Ok(changes.into_iter().map(|change| change.path).collect())
}

/// A branch or a tag would let whoever can push choose the root, so only an id is taken.
fn resolve_root(repo: &Repo, root: &str) -> Result<Sha> {
    let commit = repo.resolve(root.trim())?;
    let digits = root.trim().to_lowercase();
    if digits.len() < MIN_ROOT_DIGITS || !commit.to_string().starts_with(&digits) {
        refuse!(
            "the root must be a commit's id, and `{root}` is a name that can move",
            "use the id that `agentlab trust` shows"
        );
    }
    Ok(commit)
}

fn no_root(repo: &Repo, trunk: &str) -> anyhow::Error {
    if !has_config(repo, trunk) {
        let fact = format!("{trunk} has no {}", layout::CONFIG);
        return problem(fact, "run `agentlab init`");
    }
    problem(
        "this machine has no root of trust for this repo",
        "run `agentlab trust`, or pass --root or set AGENTLAB_ROOT",
    )
}

fn has_config(repo: &Repo, branch: &str) -> bool {
    let Some(head) = repo.branch(branch) else {
        return false;
    };
    let tree = repo.tree_of(head);
    let entry = tree.and_then(|tree| repo.entry(tree, layout::CONFIG));
    matches!(entry, Ok(Some(_)))
}
