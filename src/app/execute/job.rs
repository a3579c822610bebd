//! What one `Runs:` line of an approval asks for. Only this reads the secrets of targets.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::app::containers::{TreeFiles, target_image_spec};
use crate::base::problem::refuse;
use crate::gate::Approved;
use crate::gate::RunsEntry;
use crate::git::{ApprovedSources, Mirror, Repo};
use crate::model::config::Target;
use crate::model::config::Verify;
use crate::model::machine::Machine;
use crate::model::names::{Name, Sha};
use crate::model::plan::Plan;
use crate::protocol::message::Job;
use crate::protocol::message::{Block, HealthCheck};
use crate::runtime::Limits;
use crate::runtime::{FileSource, ImageSpec};
use crate::store::secrets::Secrets;

pub struct ApprovedJob {
    pub target: Target,
    pub image: ImageSpec,
    pub limits: Limits,
    pub job: Job,
    /// Its working folder.
    pub files: Arc<dyn FileSource>,
    /// What a preview is about, or what a rollback goes to.
    pub other_files: Option<Arc<dyn FileSource>>,
}

impl ApprovedJob {
    /// `earlier` is the approval whose deploy is made again if this one fails.
    pub fn read(
        repo: &Repo,
        approval: &Approved,
        line: &str,
        earlier: Option<&Approved>,
        secrets: &Secrets,
    ) -> Result<Self> {
        let work = plan_of(repo, approval, line)?;
        let config = &approval.config;
        if let Some(missing) = repo.external_refusal(approval.tree, approval.tree, config)? {
            refuse!(
                "{missing}",
                "give that approval `--skip {line} --rerun {line}`"
            );
        }
        let target = &config.targets[&work.target];
        let mut approved = Self::on_target(repo, approval, &work.target, target.clone(), secrets)?;
        let job = &mut approved.job;
        if let Some(project) = &work.project {
            let commit = approval.projects.deployed(project);
            let commit = commit.context("its approval names no commit to deploy")?;
            approved.files = project_files(repo, approval, project, commit)?;
            job.env
                .insert("AGENTLAB_PROJECT".into(), project.to_string());
            job.env
                .insert("AGENTLAB_PROJECT_COMMIT".into(), commit.to_string());
        } else if let Some(commit) = work.files {
            approved.files = files_at(repo, approval, commit)?;
        }
        job.steps = work.steps;
        job.rollback = work.rollback;
        if let Some(earlier) = earlier {
            let deploy = plan_of(repo, earlier, line)?;
            let commit = deploy.files.unwrap_or(earlier.commit);
            approved.other_files = Some(files_at(repo, earlier, commit)?);
            job.rollback = deploy.steps;
            job.rolls_back_to_other_files = true;
        }
        if !is_midway_through_an_undo(repo, approval, line)? {
            job.health_check = target.verify.as_ref().map(health_check);
        }
        Ok(approved)
    }

    /// A job with the approval's files, all that `target` grants, and nothing to run yet.
    pub fn on_target(
        repo: &Repo,
        approval: &Approved,
        name: &Name,
        target: Target,
        secrets: &Secrets,
    ) -> Result<Self> {
        let image = target_image_spec(repo, &approval.sources(), target.image.as_deref())?;
        let mut env = image.env.clone();
        for (name, value) in &target.env {
            env.insert(name.to_string(), value.clone());
        }
        env.insert("AGENTLAB_APPROVAL".into(), approval.commit.to_string());
        env.insert("AGENTLAB_TARGET".into(), name.to_string());
        let job = Job {
            env,
            secrets: read_secrets(&target, secrets)?,
            steps: Vec::new(),
            rollback: Vec::new(),
            rolls_back_to_other_files: false,
            timeout: target.timeout.0,
            health_check: None,
            is_probe: false,
        };
        Ok(Self {
            target,
            image,
            limits: Limits::from(&approval.config.workspace),
            job,
            files: TreeFiles::without_tasks(repo.folder(), &approval.sources()),
            other_files: None,
        })
    }
}

fn plan_of(repo: &Repo, approval: &Approved, line: &str) -> Result<Plan> {
    let mut entries = approval.entries(repo)?.iter();
    let entry = entries.find(|entry| entry.line == line);
    let entry = entry.context("the approval does not name it")?;
    entry.work.clone().map_err(|cause| anyhow!("{cause}"))
}

/// The files of another commit of the control repo, under this approval's config.
pub fn files_at(repo: &Repo, approval: &Approved, commit: Sha) -> Result<Arc<dyn FileSource>> {
    let sources = ApprovedSources {
        tree: repo.tree_of(commit)?,
        ..approval.sources()
    };
    Ok(TreeFiles::without_tasks(repo.folder(), &sources))
}

pub fn health_check(verify: &Verify) -> HealthCheck {
    HealthCheck {
        block: Block::shell_line(&verify.run),
        timeout: verify.timeout.0,
        pause: verify.every.0,
    }
}

/// Whether more of an undo follows on the same target, which need not be healthy until then.
fn is_midway_through_an_undo(repo: &Repo, approval: &Approved, line: &str) -> Result<bool> {
    let mut from_it = approval
        .entries(repo)?
        .iter()
        .skip_while(|entry| entry.line != line);
    let target = from_it.next().and_then(RunsEntry::target);
    Ok(from_it.any(|later| later.undoes().is_some() && later.target() == target))
}

/// The files of the commit that an approval deploys. Its id pins its `.gitmodules` too.
fn project_files(
    repo: &Repo,
    approval: &Approved,
    name: &Name,
    commit: Sha,
) -> Result<Arc<dyn FileSource>> {
    let project = approval.config.require_project(name)?;
    let folder = repo.mirror_folder(name, project);
    let has_commit = folder.is_dir() && Repo::open(&folder)?.has_commit(commit);
    if !has_commit {
        Mirror::fetch(repo, name, project)?;
    }
    let Ok(tree) = Repo::open(&folder)?.tree_of(commit) else {
        let commit = commit.short();
        refuse!(
            "{name} does not have {commit}, which this was signed to deploy",
            "skip it with `agentlab approve --trunk --skip`"
        );
    };
    let config = approval.config.for_project(name);
    let config = config.context("its approval has no such project")?.clone();
    Ok(TreeFiles::whole(
        &folder,
        tree,
        &ApprovedSources { tree, config },
    ))
}

/// The machine that the approval gives the line's target. `None` is this one.
pub fn machine_of(repo: &Repo, approval: &Approved, line: &str) -> Result<Option<Machine>> {
    let entries = approval.entries(repo)?;
    let entry = entries.iter().find(|entry| entry.line == line);
    let target = entry.and_then(|entry| approval.config.targets.get(entry.target()?));
    Ok(target.and_then(Target::machine))
}

/// Fails if one of a target's secrets is not set.
pub fn check_secrets(target: &Target, secrets: &Secrets) -> Result<()> {
    read_secrets(target, secrets)?;
    Ok(())
}

fn read_secrets(target: &Target, secrets: &Secrets) -> Result<BTreeMap<String, String>> {
    let mut values = BTreeMap::new();
    for name in target.secrets.iter() {
        values.insert(name.to_string(), secrets.require(name)?.expose().into());
    }
    Ok(values)
}
