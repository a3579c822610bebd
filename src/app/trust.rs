//! Choosing and pinning the commit where this machine's trust starts.

use std::path::Path;

use anyhow::Result;

use crate::base::problem::refuse;
use crate::gate::Chain;
use crate::gate::have_same_rules;
use crate::gate::read_config;
use crate::git::Repo;
use crate::git::remote::Upstream;
use crate::model::layout::SIGNERS;
use crate::model::names::Sha;
use crate::store::{Database, Pin, StateDir};

/// Where trunk is read from.
pub enum RemoteChoice {
    /// As the present pin has it.
    Unchanged,
    Remote(String),
    Local,
}

/// What pinning would trust, for a person to read first.
pub struct TrustPreview {
    pub pin: Pin,
    /// The approvals from the proposed root to trunk's head.
    pub chain: Chain,
    /// A later commit that could be a root too, under a key that the chain never listed.
    pub rival_root: Option<Sha>,
    /// The last approval that this machine has seen, if it comes before a root that leaves it out.
    pub forgotten: Option<Sha>,
    pub state_dir: StateDir,
    /// This machine has exactly this pin already, and nothing that it has seen is lost.
    pub is_in_force: bool,
    /// This machine's journal of the root still fits the chain, so what was due to run still is.
    keeps_journal: bool,
}

impl TrustPreview {
    /// With no `root`, it is the pinned root if trunk still has that, and else the first possible.
    pub fn new(folder: &Path, root: Option<&str>, remote: RemoteChoice) -> Result<Self> {
        let mut repo = Repo::open(folder)?;
        let state_dir = StateDir::of(&repo.name(), repo.git_dir())?;
        let database = state_dir.database()?;
        let present = match &database {
            Some(database) => database.pin()?,
            None => None,
        };
        let trunk = match &present {
            Some(pin) if repo.branch(&pin.trunk).is_some() => pin.trunk.clone(),
            _ => repo.default_branch(),
        };
        let remote = match remote {
            RemoteChoice::Unchanged => present.as_ref().and_then(|pin| pin.remote.clone()),
            RemoteChoice::Remote(name) => Some(name),
            RemoteChoice::Local => None,
        };
        if let Some(remote) = &remote {
            fetch_trunk(&mut repo, remote, &trunk)?;
        }
        let Some(head) = repo.branch(&trunk) else {
            refuse!("{trunk} has no commits", "run `agentlab init`");
        };

        let root = match (root, &present) {
            (Some(commit), _) => Some(repo.resolve(commit)?),
            (None, Some(pin)) if repo.contains(head, pin.root)? => Some(pin.root),
            (None, _) => Chain::first_root(&repo, head)?,
        };
        let Some(root) = root else {
            refuse!(
                "no commit on {trunk} is signed by a key in its own {SIGNERS}",
                "run `agentlab init`"
            );
        };
        let mut chain = Chain::new(&repo, root)?;
        if !chain.advance(&repo, head)? {
            let root = root.short();
            refuse!(
                "{root} is not on {trunk}",
                "choose a commit that is, or leave it out for the first that can be a root"
            );
        }

        if let Some(database) = &database {
            require_quorums_kept(&repo, database, &chain)?;
        }
        let is_same_root = present.as_ref().is_some_and(|pin| pin.root == root);
        let keeps_journal = match &database {
            Some(database) if is_same_root => journal_fits(database, &chain)?,
            _ => false,
        };
        let mut forgotten = None;
        if let (Some(database), Some(present)) = (&database, &present)
            && let Some(journal) = database.journal(present.root)?
            && chain.first().commit == root
            && root != journal.seen
            && repo.has_commit(journal.seen)
            && repo.contains(root, journal.seen)?
        {
            forgotten = Some(journal.seen);
        }
        let pin = Pin {
            root,
            trunk,
            remote,
        };
        Ok(Self {
            is_in_force: keeps_journal && present.as_ref() == Some(&pin),
            keeps_journal,
            rival_root: chain.rival_root(&repo)?,
            forgotten,
            pin,
            chain,
            state_dir,
        })
    }

    /// Pins the root. If the journal starts afresh, nothing that is approved so far will run here.
    pub fn apply(&self) -> Result<()> {
        let database = self.state_dir.create_database()?;
        if self.keeps_journal {
            database.set_pin(&self.pin)?;
        } else {
            pin_afresh(&database, &self.pin, self.chain.last().commit)?;
        }
        self.state_dir.wake_daemon()
    }
}

/// Pins a root, and has this machine run only what is approved after `last_approval`.
pub fn pin_afresh(database: &Database, pin: &Pin, last_approval: Sha) -> Result<()> {
    database.start_journal(pin.root, last_approval)?;
    database.set_pin(pin)
}

/// Refuses a chain that would get round a quorum which this machine has seen in force: one from
/// another root, or one that is rewound to other rules.
pub fn require_quorums_kept(repo: &Repo, database: &Database, chain: &Chain) -> Result<()> {
    let Some(pin) = database.pin()? else {
        return Ok(());
    };
    let Some(journal) = database.journal(pin.root)? else {
        return Ok(());
    };
    if !repo.has_commit(journal.seen) {
        return Ok(());
    }
    let seen_tree = repo.tree_of(journal.seen)?;
    let Ok(config) = read_config(repo, seen_tree)? else {
        return Ok(());
    };
    let Some((name, _)) = config
        .targets
        .iter()
        .find(|(_, target)| target.has_quorum())
    else {
        return Ok(());
    };
    let has_same_rules = have_same_rules(repo, seen_tree, chain.current().tree)?;
    let is_followed = chain.position(journal.seen).is_some();
    if chain.root().commit == pin.root && (is_followed || has_same_rules) {
        return Ok(());
    }
    let seen = journal.seen.short();
    refuse!(
        "{name} has a quorum as of the approval {seen}, and this would let one person get round it",
        "keep the root, and restore trunk to that approval; if too many keys are lost, start with \
         a new AGENTLAB_HOME, and set the secrets again"
    )
}

/// Whether this machine has a root of trust for the repo.
pub fn is_pinned(repo: &Repo) -> Result<bool> {
    match StateDir::of(&repo.name(), repo.git_dir())?.database()? {
        Some(database) => Ok(database.pin()?.is_some()),
        None => Ok(false),
    }
}

/// Makes trunk the remote's branch, as the remote has it now.
fn fetch_trunk(repo: &mut Repo, remote: &str, trunk: &str) -> Result<()> {
    if !repo.has_remote(remote) {
        refuse!(
            "this repo has no remote `{remote}`",
            "add it with `git remote add {remote} URL`, and push {trunk} there"
        );
    }
    repo.upstream = Some(Upstream {
        remote: remote.into(),
        trunk: trunk.into(),
        is_everything: true,
    });
    repo.fetch()
}

/// Whether the chain still has the approvals that this machine began at and last saw.
fn journal_fits(database: &Database, chain: &Chain) -> Result<bool> {
    let Some(journal) = database.journal(chain.root().commit)? else {
        return Ok(false);
    };
    Ok(chain.position(journal.start).is_some() && chain.position(journal.seen).is_some())
}
