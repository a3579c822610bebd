//! All that an approval says one agent's workspace is, and which folders of the host it may be given.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bollard::models::{Mount, MountBindOptions, MountType};

use super::ImageSpec;
use crate::base::problem::{problem, refuse};
use crate::gate::Approved;
use crate::git::Repo;
use crate::model::config::{self, Config};
use crate::model::grants::{Folder, Mounts};
use crate::protocol::{INTAKE_DIR, SCRATCH_DIR};
use crate::store::StateDir;

#[derive(Clone, PartialEq)]
pub struct WorkspaceSpec {
    pub repo: PathBuf,
    pub recipe: ImageSpec,
    pub limits: config::Workspace,
    mounts: Mounts,
    forbidden: Vec<Forbidden>,
}

/// No folder that is given to an agent may hold this place. Unless `may_be_inside`, none may be in it either.
#[derive(Clone, PartialEq)]
struct Forbidden {
    path: PathBuf,
    what: String,
    may_be_inside: bool,
}

impl WorkspaceSpec {
    /// An agent that the config no longer has gets a plain workspace, from which its work can be collected.
    pub fn of(repo: &Repo, home: &StateDir, approval: &Approved, agent: &str) -> Result<Self> {
        let (config, own) = (&approval.config, approval.config.agent(agent));
        let runtime = own
            .and_then(|agent| agent.runtime.clone())
            .or(config.workspace.runtime.clone());
        Ok(Self {
            repo: repo.folder().into(),
            recipe: ImageSpec::of(repo, approval, None)?,
            limits: config::Workspace {
                runtime,
                setup: None,
                ..config.workspace.clone()
            },
            mounts: own.map(|agent| agent.mounts.clone()).unwrap_or_default(),
            forbidden: forbidden(repo, home, config),
        })
    }

    pub fn away_from(mut self, env_files: &[PathBuf]) -> Self {
        self.forbidden.extend(
            env_files
                .iter()
                .map(|path| Forbidden::new(path, "the daemon's --env-file", false)),
        );
        self
    }

    /// The real folder, if it may be given to the agent.
    pub fn intake(&self) -> Result<Option<PathBuf>> {
        let bind = self
            .binds("")?
            .into_iter()
            .find(|bind| bind.target.as_deref() == Some(INTAKE_DIR));
        Ok(bind.and_then(|bind| bind.source).map(PathBuf::from))
    }

    pub(super) fn scratch(&self) -> Option<&str> {
        self.mounts
            .scratch
            .as_ref()
            .map(|Folder(folder)| folder.as_str())
    }

    /// `engine` is the engine's address.
    pub(super) fn binds(&self, engine: &str) -> Result<Vec<Mount>> {
        let socket = engine
            .strip_prefix("unix://")
            .map(|path| Forbidden::new(path, "the engine's socket", false));
        let vet = |Folder(folder): &Folder| {
            let real = Path::new(folder)
                .canonicalize()
                .ok()
                .filter(|real| real.is_dir());
            let real = real.ok_or_else(|| {
                problem(
                    format!("the mount {folder} is not a folder on this machine"),
                    "make it, or mend `mounts`",
                )
            })?;
            if let Some(Forbidden { what, .. }) = socket
                .iter()
                .chain(&self.forbidden)
                .find(|place| place.bars(&real))
            {
                refuse!(
                    "the mount {folder} would open {what} to an agent",
                    "give it a folder of its own"
                );
            }
            Ok(real.to_string_lossy().into_owned())
        };
        self.mounts.output.as_ref().map(vet).transpose()?;
        let bind = |(folder, at): (&Folder, &str)| {
            Ok(Mount {
                typ: Some(MountType::BIND),
                source: Some(vet(folder)?),
                target: Some(at.into()),
                read_only: Some(at == INTAKE_DIR),
                // What is mounted below it would stay writable, and was never vetted.
                bind_options: Some(MountBindOptions {
                    non_recursive: Some(true),
                    ..Default::default()
                }),
                ..Default::default()
            })
        };
        let wanted = [
            (&self.mounts.scratch, SCRATCH_DIR),
            (&self.mounts.intake, INTAKE_DIR),
        ];
        wanted
            .into_iter()
            .filter_map(|(folder, at)| Some((folder.as_ref()?, at)))
            .map(bind)
            .collect()
    }
}

impl Forbidden {
    fn new(path: impl AsRef<Path>, what: &str, may_be_inside: bool) -> Self {
        Self {
            path: path
                .as_ref()
                .canonicalize()
                .unwrap_or_else(|_| path.as_ref().into()),
            what: what.into(),
            may_be_inside,
        }
    }

    fn bars(&self, folder: &Path) -> bool {
        self.path.starts_with(folder) || !self.may_be_inside && folder.starts_with(&self.path)
    }
}

fn forbidden(repo: &Repo, home: &StateDir, config: &Config) -> Vec<Forbidden> {
    let mut places = vec![
        Forbidden::new("/", "the host's root", true),
        Forbidden::new(repo.folder(), "the control repo", false),
        Forbidden::new(repo.git_dir(), "the control repo", false),
        Forbidden::new(home.root(), "agentlab's own state", false),
        Forbidden::new(home.host_key(), "the key of the secret store", false),
        Forbidden::new("/run", "the engine's socket", false),
        Forbidden::new("/var/lib/docker", "other containers' files", false),
    ];
    places.extend(
        ["/etc", "/proc", "/sys", "/dev", "/boot", "/usr"]
            .map(|path| Forbidden::new(path, "the host's system", false)),
    );
    if let Some(own) = dirs::home_dir() {
        places.push(Forbidden::new(&own, "your home folder", true));
        places.extend(
            [".ssh", ".docker"].map(|folder| Forbidden::new(own.join(folder), "your keys", false)),
        );
    }
    // An agent could swap a folder in its scratch for a link, which the next mount or copy would follow.
    let all = || config.agents.values().map(|agent| &agent.value.mounts);
    for Folder(scratch) in all().flat_map(|mounts| &mounts.scratch) {
        let scratch = Forbidden::new(scratch, "", false).path;
        let is_nested = |Folder(other): &&Folder| {
            Path::new(other)
                .ancestors()
                .skip(1)
                .any(|above| above.canonicalize().is_ok_and(|above| above == scratch))
        };
        let nested = all()
            .flat_map(|mounts| mounts.intake.iter().chain(&mounts.scratch))
            .find(is_nested);
        let is_output = |Folder(other): &&Folder| is_nested(&&Folder(format!("{other}/task")));
        if let Some(Folder(other)) =
            nested.or(all().flat_map(|mounts| &mounts.output).find(is_output))
        {
            places.push(Forbidden::new(
                &scratch,
                &format!("the way to {other}"),
                false,
            ));
        }
    }
    places
}
