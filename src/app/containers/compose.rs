//! A Compose dev container: the image of its main service, and the services that run beside it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::TreeFiles;
use super::definition::{Definition, DefinitionError};
use super::image::{build_args, owner, unusable};
use crate::base::text;
use crate::gate::compose_files::ComposeDefinition;
use crate::git::{ApprovedSources, Entry, Mode, Repo};
use crate::model::compose::{self, Cause, ComposeError, Dockerfile, Mount, Project, Service};
use crate::model::devcontainer::{Devcontainer, Purpose, Source};
use crate::model::names::{RepoPath, Sha};
use crate::runtime::image::{Base, Build};
use crate::runtime::services::{ServiceFiles, ServiceSpec, ServicesSpec};
use crate::runtime::{Archive, FileSource, ImageSpec};

/// Reads the Compose files of a definition that has some, and gives the definition the environment
/// and the user of its main service. What the definition itself says outranks those.
pub(super) fn read(
    purpose: Purpose,
    repo: &Repo,
    tree: Sha,
    path: &RepoPath,
    file: &mut Devcontainer,
) -> Result<Option<Project>, ComposeError> {
    let Source::Compose(compose) = &file.source else {
        return Ok(None);
    };
    let definition = ComposeDefinition {
        path,
        file,
        compose,
    };
    let mut project = definition.read(purpose, repo, tree).project?;
    place_the_repo(&mut project.main, file);
    let settings = &mut file.settings;
    for (name, value) in project.main.environment.clone() {
        settings.container_env.entry(name).or_insert(value);
    }
    if settings.container_user.is_none() {
        settings.container_user.clone_from(&project.main.user);
    }
    Ok(Some(project))
}

/// The innermost mount around the workspace's folder says where the repo is expected. The others
/// are left out.
fn place_the_repo(main: &mut Service, file: &mut Devcontainer) {
    let mut is_placed = false;
    // They are in the order of their paths, so the innermost comes last.
    for (target, mount) in std::mem::take(&mut main.mounts).into_iter().rev() {
        let Mount::Repo(mount) = mount else {
            continue;
        };
        if !is_placed && file.places.note_mount(&mount.path, &target) {
            is_placed = true;
        } else {
            main.leave_out(mount.key, Cause::WorkspaceHasItsOwn, mount.place);
        }
    }
}

/// Leaves out each secret and config whose file is not in the commit. The outer error is git's, and
/// the inner one is the Compose file's.
pub(super) fn check_mounts(
    repo: &Repo,
    tree: Sha,
    service: &mut Service,
) -> Result<Result<(), ComposeError>> {
    for (target, mount) in service.mounts.clone() {
        let Mount::Repo(mount) = mount else {
            continue;
        };
        if find(repo, tree, &mount.path)?.is_some() {
            continue;
        }
        if let Some(submodule) = submodule_around(repo, tree, &mount.path)? {
            let message = format!(
                "`{}.{}` is inside the submodule {submodule}; name the whole submodule",
                service.name, mount.key
            );
            return Ok(Err(mount.place.error(message)));
        }
        if mount.must_exist {
            service.mounts.remove(&target);
            service.leave_out(mount.key, Cause::NotCommitted, mount.place);
        }
    }
    Ok(Ok(()))
}

/// What an approval says runs beside each workspace.
pub(super) fn services_spec(repo: &Repo, approval: &ApprovedSources) -> Result<ServicesSpec> {
    if approval.config.workspace.image.is_some() {
        return Ok(ServicesSpec::default());
    }
    let definition = Definition::load(repo, approval.tree, &approval.config)?;
    // An agent with an image of its own works on, and the others are held for this fault.
    let Some(project) = definition.ok().flatten().and_then(|found| found.project) else {
        return Ok(ServicesSpec::default());
    };
    let mut services = Vec::new();
    for service in &project.services {
        services.push(service_spec(repo, approval, &project, service)?);
    }
    let left_out = project.left_out().into_iter();
    Ok(ServicesSpec {
        services,
        host_names: project.host_names(),
        left_out: left_out.map(|(key, _)| key).collect(),
    })
}

pub(super) fn base(repo: &Repo, approval: &ApprovedSources, service: &Service) -> Result<Base> {
    let Some(build) = &service.build else {
        return Ok(Base::Named(service.image.clone().unwrap_or_default()));
    };
    let inputs = build_inputs(repo, approval.tree, build)?;
    let inputs = inputs.map_err(|error| unusable(error.into()))?;
    Ok(Base::Built(Build {
        context: TreeFiles::context(repo.folder(), approval, build.context.clone()),
        context_id: TreeFiles::context_id(repo, approval, &build.context, inputs.context)?,
        dockerfile_id: text::digest([&inputs.dockerfile]),
        dockerfile: inputs.dockerfile,
        target: build.target.clone(),
        args: build_args(&approval.config, &build.args),
    }))
}

pub(super) struct BuildInputs {
    /// The id of a tree.
    pub context: Sha,
    pub dockerfile: Vec<u8>,
}

/// The outer error is git's, and the inner one is the Compose file's.
pub(super) fn build_inputs(
    repo: &Repo,
    tree: Sha,
    build: &compose::Build,
) -> Result<Result<BuildInputs, ComposeError>> {
    let missing = |what: String| {
        let message = format!("`build` needs {what}, which is not in the commit; commit it");
        Ok(Err(build.place.error(message)))
    };
    let Some(context) = repo.entry(tree, &build.context)?.and_then(Entry::folder) else {
        return missing(format!("the folder {}", build.context));
    };
    let dockerfile = match &build.dockerfile {
        Dockerfile::Inline(text) => text.clone().into_bytes(),
        Dockerfile::Path(name) => {
            let Ok(path) = format!("{}/{name}", build.context).parse::<RepoPath>() else {
                return missing(name.clone());
            };
            match repo.follow(tree, &path)? {
                Some(blob) => repo.blob(blob)?,
                None => return missing(path.to_string()),
            }
        }
    };
    Ok(Ok(BuildInputs {
        context,
        dockerfile,
    }))
}

fn service_spec(
    repo: &Repo,
    approval: &ApprovedSources,
    project: &Project,
    service: &Service,
) -> Result<ServiceSpec> {
    let mut settings = service.clone();
    let mut copies = Vec::new();
    let mut ids = Vec::new();
    for (target, mount) in &mut settings.mounts {
        let Mount::Repo(source) = mount else {
            continue;
        };
        let Some((path, entry)) = find(repo, approval.tree, &source.path)? else {
            // Docker would make an empty folder, as it does for a database's ignored `./data`.
            *mount = Mount::Volume(None);
            continue;
        };
        let content = match entry.mode {
            Mode::Folder | Mode::Submodule => {
                Content::Folder(TreeFiles::folder(repo.folder(), approval, path))
            }
            _ => Content::File(path, entry),
        };
        let id = TreeFiles::id(repo, approval, entry.id)?;
        ids.push(format!("{target} {} {id}", entry.mode));
        copies.push((PathBuf::from(target.trim_start_matches('/')), content));
    }

    let mut files = None;
    if !copies.is_empty() {
        files = Some(ServiceFiles {
            source: Arc::new(Copies {
                repo: repo.folder().into(),
                sources: approval.clone(),
                copies,
            }),
            id: text::digest(ids),
        });
    }
    Ok(ServiceSpec {
        settings,
        image: ImageSpec {
            base: base(repo, approval, service)?,
            owner: owner(&approval.config),
            ..ImageSpec::named("")
        },
        files,
        is_needed_by_workspace: project.main.depends_on.contains_key(&service.name),
        must_complete: project.must_complete(&service.name),
    })
}

/// Where a path leads once its links are followed, and what is there.
fn find(repo: &Repo, tree: Sha, path: &RepoPath) -> Result<Option<(RepoPath, Entry)>> {
    if path.is_empty() {
        return Ok(repo.entry(tree, path)?.map(|entry| (path.clone(), entry)));
    }
    let route = repo.route(tree, path)?;
    Ok(route.end.zip(route.entry))
}

/// The commit does not list such a path, so it would be taken for a folder that git ignores.
fn submodule_around(repo: &Repo, tree: Sha, path: &RepoPath) -> Result<Option<String>> {
    let Some(end) = repo.route(tree, path)?.end else {
        return Ok(None);
    };
    for folder in Path::new(&*end).ancestors().skip(1) {
        let entry = repo.exact_entry(tree, folder)?;
        if entry.is_some_and(|entry| entry.mode == Mode::Submodule) {
            return Ok(Some(folder.display().to_string()));
        }
    }
    Ok(None)
}

/// The parts of the approved commit that a service mounts.
struct Copies {
    repo: PathBuf,
    sources: ApprovedSources,
    /// Each is after its path from the service's root.
    copies: Vec<(PathBuf, Content)>,
}

enum Content {
    File(RepoPath, Entry),
    Folder(Arc<dyn FileSource>),
}

impl FileSource for Copies {
    fn add_to(&self, archive: &mut Archive) -> Result<()> {
        let repo = Repo::open(&self.repo)?;
        for (target, content) in &self.copies {
            match content {
                Content::Folder(files) => archive.add_under(target, &**files)?,
                Content::File(path, entry) => {
                    let is_executable = entry.mode == Mode::Executable;
                    let mode = if is_executable { 0o755 } else { 0o644 };
                    let sources = &self.sources;
                    let external =
                        repo.fetch_external(sources.tree, Path::new(&**path), sources)?;
                    match external.require_all()?.lfs_files.first() {
                        Some(file) => archive.add_copy(target, mode, &file.content)?,
                        None => archive.add_file(target, mode, &repo.blob(entry.id)?)?,
                    }
                }
            }
        }
        Ok(())
    }
}

impl From<ComposeError> for DefinitionError {
    fn from(ComposeError { path, fault }: ComposeError) -> Self {
        Self::Invalid { path, fault }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::git::test_repo::TestRepo;

    #[test]
    fn a_mount_may_name_a_submodule_but_no_path_inside_one() {
        let test_repo = TestRepo::empty();
        test_repo.run(
            "save; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor
             git commit -qm Vendor",
        );
        let repo = test_repo.open();
        let tree = repo.tree_of(repo.branch("main").unwrap()).unwrap();
        let look_for = |path: &str| submodule_around(&repo, tree, &path.parse().unwrap()).unwrap();

        assert_eq!(look_for("vendor"), None);
        assert_eq!(look_for("data/ignored"), None);
        assert_eq!(look_for("vendor/sql/seed.sql").as_deref(), Some("vendor"));
    }
}
