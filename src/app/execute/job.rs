//! What one `Runs:` line of an approval asks for. Only this reads the secrets of targets.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::app::containers::{TreeFiles, target_image_spec};
use crate::base::problem::refuse;
use crate::gate::Approved;
use crate::git::{ApprovedSources, Mirror, Repo};
use crate::model::config::Target;
use crate::model::machine::Machine;
use crate::model::names::{Name, Sha};
use crate::protocol::message::Job;
use crate::runtime::{FileSource, ImageSpec};
use crate::store::secrets::Secrets;

pub struct ApprovedJob {
    pub target: Target,
    pub image: ImageSpec,
    pub job: Job,
    /// Its working folder.
    pub files: Arc<dyn FileSource>,
}

impl ApprovedJob {
    pub fn read(repo: &Repo, approval: &Approved, line: &str, secrets: &Secrets) -> Result<Self> {
        let entry = approval
            .entries(repo)?
            .iter()
            .find(|entry| entry.line == line)
            .context("the approval does not name it")?;
        let work = entry.work.clone().map_err(|cause| anyhow!("{cause}"))?;
        let config = &approval.config;
        if let Some(missing) = repo.external_refusal(approval.tree, approval.tree, config)? {
            refuse!(
                "{missing}",
                "give that approval `--skip {line} --rerun {line}`"
            );
        }
        let target = &config.targets[&work.target];
        let image = target_image_spec(repo, &approval.sources(), target.image.as_deref())?;

        let mut env = image.env.clone();
        for (name, value) in &target.env {
            env.insert(name.to_string(), value.clone());
        }
        env.insert("AGENTLAB_APPROVAL".into(), approval.commit.to_string());
        env.insert("AGENTLAB_TARGET".into(), work.target.to_string());
        let mut files = TreeFiles::without_tasks(repo.folder(), &approval.sources());
        if let Some(project) = &work.project {
            let commit = approval.projects.deployed(project);
            let commit = commit.context("its approval names no commit to deploy")?;
            files = project_files(repo, approval, project, commit)?;
            env.insert("AGENTLAB_PROJECT".into(), project.to_string());
            env.insert("AGENTLAB_PROJECT_COMMIT".into(), commit.to_string());
        }
        let job = Job {
            env,
            secrets: read_secrets(target, secrets)?,
            steps: work.steps,
            rollback: work.rollback,
            timeout: target.timeout.0,
        };
        Ok(Self {
            target: target.clone(),
            image,
            job,
            files,
        })
    }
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
