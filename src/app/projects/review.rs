//! A task's work in its project, as a reviewer and a signer see it.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::stack;
use super::{Position, current_file, signed_push};
use crate::app::board::Board;
use crate::app::control_repo::ControlRepo;
use crate::app::tickets::answers::ticket_to_answer;
use crate::base::problem::refuse;
use crate::base::text;
use crate::gate::Lands;
use crate::gate::policy::{BranchReview, Policy, ProjectRange};
use crate::git::{Merge, Mirror, NewCommit, Repo};
use crate::model::config::{Deliver, Project};
use crate::model::delivery::{DeliveryFile, SignedCommit};
use crate::model::names::{Sha, TaskId};
use crate::model::project::{Author, BranchName};
use crate::model::records::Finding;
use crate::model::task_facts::TaskFacts;
use crate::model::task_status::State;

pub struct ProjectReview {
    pub task: TaskId,
    pub mirror: Mirror,
    pub file: DeliveryFile,
    /// The agents' commits, and what they change in the project.
    pub work: BranchReview,
    pub position: Position,
    /// Otherwise it is signed already, and is shown as it was made.
    pub needs_signature: bool,
    /// The branch of the task's open pull request, if the work goes on that.
    open_branch: Option<String>,
    /// When the run that left the work started.
    run_at: Timestamp,
}

impl ProjectReview {
    /// `None` unless the task's latest work changes a project.
    pub fn of(control: &ControlRepo, board: &Board, facts: &TaskFacts) -> Result<Option<Self>> {
        Self::on(control, board, facts, None)
    }

    /// As [`Self::of`], as if the project's own branch had moved to `head`.
    pub fn on(
        control: &ControlRepo,
        board: &Board,
        facts: &TaskFacts,
        head: Option<Sha>,
    ) -> Result<Option<Self>> {
        let Some(mut file) = current_file(&control.repo, &board.trunk, facts)? else {
            return Ok(None);
        };
        let wait = facts.awaited_delivery();
        let needs_signature =
            file.signed.is_none() || wait.is_some_and(|wait| wait.state() == State::Review);
        if !needs_signature && facts.work.is_some() {
            return Ok(None);
        }

        let config = &board.trunk.approved.config;
        let mut mirror = control.mirror(config, &file.project)?;
        mirror.head = head.unwrap_or(mirror.head);
        mirror.require_work(&control.repo, &facts.id, file.work)?;
        let pushed = signed_push(&control.chain, facts);
        let position = if needs_signature {
            file.ticket = ticket_to_answer(&control.repo, config, facts)?;
            Position::of(&mirror, &file, pushed)?
        } else {
            stack::ensure_base_commit(&mirror, &file)?;
            as_made(&file)
        };

        let own_config = config.for_project(&file.project);
        let last_run = facts.runs().last().context("the task has had no run")?;
        let author = facts.work_so_far().map_or(last_run, |(run, _)| run);
        let policy = Policy {
            config: own_config.context("the config does not have the task's project")?,
            mask: &control.mask(config)?,
            agent: &author.agent,
            task: &facts.id,
        };
        let mut open_branch = None;
        if position.is_follow_up {
            open_branch = pushed.map(|pushed| pushed.branch.clone());
        }
        Ok(Some(Self {
            task: facts.id.clone(),
            work: BranchReview::in_project(&mirror, policy, position.range)?,
            mirror,
            file,
            position,
            needs_signature,
            open_branch,
            run_at: Timestamp::from_second(author.started_at.as_second())?,
        }))
    }

    /// Adds those that the list does not have from the ledger.
    pub fn add_findings_to(&self, findings: &mut Vec<Finding>) {
        for finding in &self.work.findings {
            if !findings.contains(finding) {
                findings.push(finding.clone());
            }
        }
    }

    /// Makes the one commit that the project is to get, and notes it in `file`.
    pub fn prepare_commit(&mut self, control: &Repo, project: &Project) -> Result<Lands> {
        self.require_work_below()?;
        let tree = self.tree_to_deliver()?;
        let mirror = &self.mirror;
        let range = self.position.range;
        let mut merges = None;
        if self.position.is_follow_up {
            merges = mirror.newly_merged(range.work, range.head, range.onto)?;
        }
        // The date is not the clock's, so that a preview which is made again has the same id.
        // It is no earlier than the run, so that work which is offered again is a new commit.
        let worked_at = mirror.commit(range.work)?.committed_at;
        let based_at = mirror.commit(range.onto)?.committed_at;
        let branch = self.choose_branch(project)?;
        let author = author(control, project)?;
        let date = worked_at.max(based_at).max(self.run_at);
        let parents: Vec<Sha> = [range.onto].into_iter().chain(merges).collect();
        let result = mirror.commit_exactly(&NewCommit {
            tree,
            parents: &parents,
            author: &author.to_string(),
            at: date,
            message: &self.file.message(),
        })?;
        let signed = SignedCommit {
            result,
            onto: range.onto,
            merges,
            author,
            date,
            is_new_branch: mirror.tip(&branch).is_none(),
            into: mirror.branch.clone(),
            branch,
        };

        let line = Lands {
            project: self.file.project.clone(),
            base: signed.onto,
            result: signed.result,
        };
        self.file.base = range.base;
        self.file.signed = Some(signed);
        Ok(line)
    }

    /// A commit on `others` with all that the task changes, or the paths that conflict.
    pub fn add_to(&self, others: Sha) -> Result<Result<Sha, Vec<String>>> {
        let mut base = self.position.range.base;
        if self.position.is_follow_up {
            base = self.file.fork;
        }
        self.mirror.apply_as_commit(base, self.file.work, others)
    }

    pub fn require_work_below(&self) -> Result<()> {
        if self.position.lacks_work_below {
            let id = &self.task;
            let project = &self.file.project;
            refuse!(
                "{id} is stacked on work that {project} has not merged yet",
                "approve it once {project} has; if that work was dropped, take it out of the \
                 task's `after` and run `agentlab revise {id} --update`"
            );
        }
        Ok(())
    }

    pub fn tree_to_deliver(&self) -> Result<Sha> {
        let id = &self.task;
        let project = &self.file.project;
        if self.position.is_base_gone {
            refuse!(
                "{project} has been rewritten, and no longer has the commit that {id} was built on",
                "`agentlab revise {id} --update` moves the work and has it checked again"
            );
        }
        let tree = match &self.work.merge {
            Merge::Tree(tree) => *tree,
            Merge::Conflicts(paths) => {
                let paths = text::some_of(paths.iter().map(String::as_str));
                refuse!(
                    "{id} conflicts with {project} in {paths}",
                    "`agentlab revise {id} --update` has the agent resolve them"
                );
            }
        };
        if tree == self.mirror.tree_of(self.position.range.onto)? {
            refuse!(
                "{project} has all that {id} changes already",
                "`agentlab cancel {id}` closes the task"
            );
        }
        Ok(tree)
    }

    fn choose_branch(&self, project: &Project) -> Result<BranchName> {
        let parse = |name: &str| name.parse().map_err(anyhow::Error::msg);
        if let Some(name) = &self.open_branch {
            return parse(name);
        }
        if project.deliver == Deliver::Merge {
            return Ok(self.mirror.branch.clone());
        }
        for name in self.task.numbered() {
            if !self.mirror.is_name_taken(&name)? {
                return parse(&name);
            }
        }
        bail!("no name is free for its branch")
    }

    /// Who else gets the commit's words, in a sentence.
    pub fn describe_answer(&self) -> Option<String> {
        let ticket = self.file.ticket.as_ref()?.describe();
        Some(format!(
            "Once it is delivered, these words also go out as the answer to {ticket}"
        ))
    }

    /// What the project gets, in a sentence. There is none until its commit is prepared.
    pub fn describe_delivery(&self) -> Option<String> {
        let signed = self.file.signed.as_ref()?;
        let project = &self.file.project;
        let branch = &signed.branch;
        let place = if signed.is_merge() {
            format!("straight onto {branch}")
        } else if signed.is_new_branch {
            format!("on a new branch {branch}, offered to {}", signed.into)
        } else {
            format!("added to its open branch {branch}")
        };
        Some(format!(
            "{project} gets one commit, {}, by {}, {place}",
            signed.result.short(),
            signed.author
        ))
    }
}

/// The work against its own base, whatever the project has become.
fn as_made(file: &DeliveryFile) -> Position {
    Position {
        range: ProjectRange {
            head: file.base,
            base: file.base,
            work: file.work,
            onto: file.base,
        },
        is_follow_up: false,
        is_base_gone: false,
        lacks_work_below: false,
    }
}

fn author(control: &Repo, project: &Project) -> Result<Author> {
    if let Some(author) = &project.author {
        return Ok(author.clone());
    }
    let name = control.setting("user.name").unwrap_or_default();
    let email = control.setting("user.email").unwrap_or_default();
    let Ok(author) = format!("{name} <{email}>").parse() else {
        refuse!(
            "git on this machine does not know whose name to put on the project's commit",
            "set user.name and user.email with `git config`, or give the project an `author`"
        );
    };
    Ok(author)
}
