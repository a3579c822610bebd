//! A control repo, opened under a root of trust.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::app::board::landings::Landings;
use crate::app::board::namesakes::Namesakes;
use crate::app::board::task_files::{TaskFiles, completed};
use crate::app::board::unrecorded::UnrecordedWork;
use crate::app::board::{Board, Trunk, executions, lost_approvals};
use crate::app::briefing::{reading, skills};
use crate::base::problem::{problem, refuse};
use crate::gate::Chain;
use crate::git::ledger::{self, Ledger};
use crate::git::remote::Upstream;
use crate::git::{Repo, UnfetchedPaths};
use crate::model::config::Config;
use crate::model::halt::Halt;
use crate::model::layout;
use crate::model::names::{Sha, TaskId};
use crate::model::pause::Pause;
use crate::model::records::{Cause, Holds, Run};
use crate::model::spend::{Spend, Usage};
use crate::model::task_facts::TaskFacts;
use crate::planner::assess::{Facts, assess};
use crate::store::{Database, Journal, StateDir, task_folder};

/// It remembers what it has read, so that a board after one more commit costs only that commit.
pub struct ControlRepo {
    pub repo: Repo,
    pub home: StateDir,
    pub database: Option<Database>,
    pub chain: Chain,
    pub ledger: Ledger,
    pub trunk_name: String,
    /// The daemon reads it once, and its brokers then keep it up to date.
    pub spend: Arc<Mutex<Spend>>,
    /// Only the daemon needs to know in which order the tasks were committed, and its refs are always its own.
    pub is_daemon: bool,
    /// The root came from the pin, and follows it.
    pinned: bool,
    task_files: TaskFiles,
    landings: Landings,
    unrecorded: UnrecordedWork,
    namesakes: Namesakes,
    gaps: UnfetchedPaths,
}

/// What another thread needs in order to look into the repo as the daemon sees it.
pub struct RepoSnapshot {
    folder: PathBuf,
    upstream: Option<Upstream>,
    home: StateDir,
    chain: Chain,
    trunk_name: String,
    spend: Arc<Mutex<Spend>>,
}

impl RepoSnapshot {
    /// It has read no tasks and no ledger: it goes with a board that the daemon has made.
    pub fn open(&self) -> Result<ControlRepo> {
        let mut repo = Repo::open(&self.folder)?;
        repo.upstream.clone_from(&self.upstream);
        let control = ControlRepo::new(
            repo,
            self.home.clone(),
            self.home.database()?,
            self.chain.clone(),
            self.trunk_name.clone(),
        );
        Ok(ControlRepo {
            spend: self.spend.clone(),
            ..control
        })
    }
}

impl ControlRepo {
    /// `root` overrides this machine's pin.
    pub fn open(folder: &Path, root: Option<&str>) -> Result<Self> {
        let repo = Repo::open(folder)?;
        let home = StateDir::of(&repo.name(), repo.git_dir())?;
        let database = home.database()?;
        let pin = database.as_ref().map(Database::pin).transpose()?.flatten();
        let trunk_name = pin
            .as_ref()
            .map_or_else(|| repo.default_branch(), |pin| pin.trunk.clone());
        let chain = match (root, pin) {
            (Some(root), _) => Chain::new(&repo, resolve_root(&repo, root)?)?,
            (None, Some(pin)) => Chain::new(&repo, pin.root)?,
            (None, None) => return Err(no_root(&repo, &trunk_name)),
        };
        let mut control = Self {
            pinned: root.is_none(),
            ..Self::new(repo, home, database, chain, trunk_name)
        };
        control.follow_pin()?;
        Ok(control)
    }

    fn new(
        repo: Repo,
        home: StateDir,
        database: Option<Database>,
        chain: Chain,
        trunk_name: String,
    ) -> Self {
        Self {
            repo,
            home,
            database,
            chain,
            ledger: Ledger::default(),
            trunk_name,
            spend: Arc::default(),
            is_daemon: false,
            gaps: UnfetchedPaths::default(),
            pinned: false,
            task_files: TaskFiles::default(),
            landings: Landings::default(),
            unrecorded: UnrecordedWork::default(),
            namesakes: Namesakes::default(),
        }
    }

    pub fn shadow(&self) -> RepoSnapshot {
        RepoSnapshot {
            folder: self.repo.folder().into(),
            upstream: self.repo.upstream.clone(),
            home: self.home.clone(),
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
        agent.map(|agent| config.require_agent(agent)).transpose()?;
        let Some(database) = self.own_database()? else {
            let host = &self.ledger.daemon.host_name;
            refuse!(
                "the daemon is another machine's",
                "run this on {host}; from here, `status: draft` holds a task"
            );
        };
        database.set_pause(agent.unwrap_or(Pause::ALL), Pause { paused, at: now })?;
        self.home.ring()
    }

    pub fn follow_pin(&mut self) -> Result<()> {
        let Some((database, pin)) = self
            .database
            .as_ref()
            .map(|database| anyhow::Ok(database.pin()?.map(|pin| (database, pin))))
            .transpose()?
            .flatten()
        else {
            return Ok(());
        };
        if self.pinned && pin.root != self.chain.root().commit {
            self.chain = Chain::new(&self.repo, pin.root)?;
        }
        self.trunk_name.clone_from(&pin.trunk);
        self.repo.upstream = pin.remote.map(|remote| Upstream {
            remote,
            trunk: pin.trunk,
            is_everything: false,
        });
        if !self.is_daemon && self.repo.upstream.is_some() {
            let head = self
                .repo
                .remote_branch(ledger::BRANCH)
                .or(self.repo.local_branch(ledger::BRANCH));
            let owner = head
                .map(|head| ledger::owner(&self.repo, head))
                .transpose()?
                .flatten();
            let is_ours = owner.map(|owner| owner.host) == Some(database.host_id()?);
            self.repo
                .upstream
                .iter_mut()
                .for_each(|upstream| upstream.is_everything = !is_ours);
        }
        Ok(())
    }

    /// Catches up with trunk and its approvals.
    pub fn trunk(&mut self) -> Result<Trunk> {
        self.follow_pin()?;
        let name = self.trunk_name.clone();
        let Some(head) = self.repo.branch(&name) else {
            refuse!(
                "trunk is the branch {name}, which does not exist",
                "restore it, or run `agentlab trust` if you renamed it"
            );
        };
        let on_trunk = self.chain.advance(&self.repo, head)?;
        let halt = self.halt(on_trunk)?;

        let approved = self.chain.current().clone();
        let tree = self.repo.tree_of(head)?;
        let changes = self.repo.changes(approved.tree, tree)?.into_iter();
        let unapproved = changes
            .filter(|change| !approved.needs_no_approval(change))
            .map(|change| change.path)
            .collect();
        Ok(Trunk {
            name,
            head,
            tree,
            approved,
            halt,
            unapproved,
        })
    }

    /// The board as any reader sees it.
    pub fn board(&mut self, now: Timestamp) -> Result<Board> {
        let trunk = self.trunk()?;
        self.ledger.refresh(&self.repo)?;
        self.read_spend()?;
        let mut holds = self.ledger.daemon.holds.clone();
        if let Some(database) = self.own_database()? {
            holds.pauses = database.pauses()?;
        }
        self.board_with(trunk, &holds, now)
    }

    /// `None` if the daemon is another machine's.
    pub fn own_database(&self) -> Result<Option<&Database>> {
        let Some(database) = &self.database else {
            return Ok(None);
        };
        let owner = &self.ledger.daemon.host;
        Ok((owner.is_empty() || *owner == database.host_id()?).then_some(database))
    }

    /// This machine's meter, and from the ledger the runs that it never saw. So the ledger can only add.
    pub fn read_spend(&mut self) -> Result<()> {
        let mut spend = self
            .database
            .as_ref()
            .map(|database| database.spend("*"))
            .transpose()?
            .unwrap_or_default();
        for id in self.ledger.changed_tasks(&self.repo, None)? {
            let Some(record) = self.ledger.readable_task(&self.repo, &id)? else {
                continue;
            };
            for (run, end) in record
                .runs_of_every_generation()
                .filter_map(|run| Some((run, run.end.as_ref()?)))
            {
                let account = run.account(&record.id);
                if spend.lines(&account).next().is_none() {
                    for (model, usage) in &end.usage {
                        spend.revise(
                            &account,
                            &Spend::line(end.at, model),
                            Usage::default(),
                            *usage,
                        );
                    }
                }
            }
        }
        *self.spend.lock() = spend;
        Ok(())
    }

    /// The board with what the daemon knows at this moment. The ledger must be fresh.
    pub fn board_with(&mut self, trunk: Trunk, holds: &Holds, now: Timestamp) -> Result<Board> {
        let executions = executions::load(self, &trunk, holds)?;
        let mut sources = self.task_files.sources(&self.repo, &trunk, &self.ledger)?;
        self.unrecorded
            .fill_in(&self.repo, &self.chain, &trunk, &self.ledger, &mut sources)?;
        self.namesakes.separate(&self.repo, &trunk, &mut sources)?;
        let mut tracer = self
            .landings
            .tracer(&self.repo, &self.chain, &trunk, &executions, now);
        for source in &mut sources {
            tracer.trace(source)?;
        }
        self.task_files
            .date(&self.repo, &trunk, &mut sources, self.is_daemon)?;
        let config = &trunk.approved.config;
        let (mut unread, gap) = (
            HashMap::new(),
            self.gaps.refusal(&self.repo, trunk.tree, config)?,
        );
        for agent in config.agents.keys() {
            let skills = skills::find(&self.repo, trunk.approved.tree, config, agent)?.err();
            let cause = reading::gather(&self.repo, trunk.shelf(), agent)?
                .err()
                .or(skills)
                .or(gap.clone());
            let folders = [ledger::FOLDER, "agent", &format!("agent/{agent}")];
            let cause = cause.or_else(|| {
                folders
                    .iter()
                    .find_map(|folder| self.repo.branch_in_the_way(folder))
            });
            unread.extend(cause.map(|cause| (agent.clone(), cause)));
        }
        let checkouts = self
            .repo
            .checkouts()?
            .into_iter()
            .map(|(branch, _)| branch)
            .collect();
        let is_remote = self
            .repo
            .upstream
            .as_ref()
            .is_some_and(|upstream| upstream.is_everything);
        let (completed, spend) = (completed(&self.repo, &trunk)?, self.spend.lock());
        let facts = Facts {
            config,
            halt: trunk.halt.as_ref(),
            holds,
            spend: &spend,
            unread,
            checkouts,
            completed,
            is_remote,
            other_runs: Vec::new(),
        };
        let (cards, agents) = assess(sources, &facts, now);
        let lost_executions = lost_approvals::executions(&self.ledger, &self.chain);
        let mut board = Board {
            cards,
            agents,
            executions,
            lost_executions,
            trunk,
        };
        if let Some(database) = &self.database {
            let waiting: Vec<_> = database
                .open_requests()?
                .into_iter()
                .map(|open| open.request)
                .collect();
            board.hold_cancelled(&self.repo, &waiting);
        }
        Ok(board)
    }

    /// Over all of the task's runs and opinions.
    pub fn usage_of_task(&self, source: &TaskFacts) -> Usage {
        self.spend.lock().on_task(
            &source.id,
            source.spending_began().unwrap_or(Timestamp::MAX),
        )
    }

    /// All that has been spent under a chat's account.
    pub fn usage_of(&self, account: &TaskId) -> Usage {
        self.spend.lock().on_task(account, Timestamp::MIN)
    }

    pub fn log_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        self.home.run_log(
            &task_folder(task, run.generation),
            run.number,
            run.cause == Cause::Opinion,
        )
    }

    /// Where the files of a run's output folder go.
    pub fn output_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        let approval = self
            .chain
            .position(run.approval)
            .map(|position| &self.chain.approvals()[position]);
        let folder =
            approval.and_then(|approval| approval.config.agent(&run.agent)?.mounts.output.as_ref());
        let task = task_folder(task, run.generation);
        folder
            .map_or_else(
                || self.home.output(&task),
                |folder| Path::new(&folder.0).join(&task),
            )
            .join(format!("run-{}", run.number))
    }

    pub fn briefing_of(&self, task: &TaskId, run: &Run) -> PathBuf {
        self.log_of(task, run).with_extension("briefing.md")
    }

    pub fn journal(&self) -> Result<Option<Journal>> {
        Ok(self
            .database
            .as_ref()
            .map(|database| database.journal(self.chain.root().commit))
            .transpose()?
            .flatten())
    }

    fn halt(&self, root_is_on_trunk: bool) -> Result<Option<Halt>> {
        let (root, journal) = (self.chain.root().commit, self.journal()?);
        if !root_is_on_trunk {
            return Ok(Some(Halt::Rewound(root)));
        }
        let known = journal
            .into_iter()
            .flat_map(|journal| [journal.seen, journal.start]);
        if let Some(lost) = known
            .into_iter()
            .find(|approval| self.chain.position(*approval).is_none())
        {
            return Ok(Some(Halt::Rewound(lost)));
        }
        let tips: Vec<Sha> = self.chain.tips().iter().map(|tip| tip.commit).collect();
        // `seen` stays put during a fork, or trunk could then be rewound to the other side unnoticed.
        let [tip] = tips[..] else {
            return Ok(Some(Halt::Fork(tips)));
        };
        if let (Some(database), Some(journal)) = (
            &self.database,
            journal.filter(|journal| journal.seen != tip),
        ) {
            database.advance_seen(root, journal.seen, tip)?;
        }
        Ok(self
            .chain
            .current()
            .unreadable
            .clone()
            .map(|cause| Halt::Unreadable {
                approval: tip,
                cause,
            }))
    }
}

/// A branch or a tag would let whoever can push choose the root.
fn resolve_root(repo: &Repo, root: &str) -> Result<Sha> {
    let commit = repo.resolve(root.trim())?;
    if root.trim().len() < 7 || !commit.to_string().starts_with(&root.trim().to_lowercase()) {
        refuse!(
            "the root must be a commit's id, and `{root}` is a name that can move",
            "use the id that `agentlab trust` shows"
        );
    }
    Ok(commit)
}

fn no_root(repo: &Repo, trunk: &str) -> anyhow::Error {
    let config = repo
        .branch(trunk)
        .and_then(|head| repo.entry(repo.tree_of(head).ok()?, layout::CONFIG).ok()?);
    match config {
        Some(_) => problem(
            "this machine has no root of trust for this repo",
            "run `agentlab trust`, or pass --root or set AGENTLAB_ROOT",
        ),
        None => problem(
            format!("{trunk} has no {}", layout::CONFIG),
            "run `agentlab init`",
        ),
    }
}
