//! The files that a Compose dev container is read from. They decide what runs beside an agent, so
//! they are protected wherever they are.

use std::cell::RefCell;

use anyhow::Result;

use crate::git::Repo;
use crate::model::Fault;
use crate::model::compose::{ComposeError, Place, Project, Request};
use crate::model::devcontainer::{self, Compose, Devcontainer, Purpose, Source};
use crate::model::layout::DEVCONTAINER_DIR;
use crate::model::names::{RepoPath, Sha};

/// A dev container that uses Compose.
pub struct ComposeDefinition<'a> {
    /// That of its `devcontainer.json`.
    pub path: &'a RepoPath,
    pub file: &'a Devcontainer,
    pub compose: &'a Compose,
}

pub struct Reading {
    pub project: Result<Project, ComposeError>,
    /// The files that were read, even if one of them has a fault.
    pub paths: Vec<RepoPath>,
}

impl ComposeDefinition<'_> {
    pub fn read(&self, purpose: Purpose, repo: &Repo, tree: Sha) -> Reading {
        let paths = RefCell::new(Vec::new());
        let read_file = |path: &RepoPath| {
            let found = read(repo, tree, path);
            let found = found.map_err(|error| Fault::new(1, format!("{error:#}")))?;
            if found.is_some() {
                paths.borrow_mut().push(path.clone());
            }
            found.transpose()
        };
        let request = self.request(purpose);
        let project = request.and_then(|request| Project::load(&read_file, &request));
        Reading {
            project,
            paths: paths.into_inner(),
        }
    }

    fn request(&self, purpose: Purpose) -> Result<Request<'_>, ComposeError> {
        let place = |line| Place {
            path: self.path.clone(),
            line,
        };
        let mut files = Vec::new();
        for name in &self.compose.files {
            let Some(path) = self.file.places.resolve(&name.value) else {
                let fault = name.fault("leads out of the repo; name a file that is in the commit");
                return Err(place(name.line).error(fault.message));
            };
            files.push((path, place(name.line)));
        }
        Ok(Request {
            purpose,
            files,
            main: &self.compose.service.value,
            run_services: self.compose.run_services.as_deref(),
            place: place(self.compose.service.line),
        })
    }
}

/// Each file that a definition's services are read from, after the path of that definition.
pub fn all(repo: &Repo, tree: Sha) -> Result<Vec<(RepoPath, RepoPath)>> {
    let mut definitions = vec![RepoPath::root().child(".devcontainer.json")];
    for file in repo.files(tree, DEVCONTAINER_DIR)? {
        if devcontainer::is_definition(&file.path) {
            definitions.push(file.path);
        }
    }
    let mut found = Vec::new();
    for path in definitions {
        // A target uses the Compose files even if other keys are at fault.
        if let Some(Ok(bytes)) = read(repo, tree, &path)?
            && let Ok(file) = Devcontainer::parse_for(Purpose::Target, &bytes, &path, "repo")
            && let Source::Compose(compose) = &file.source
        {
            let definition = ComposeDefinition {
                path: &path,
                file: &file,
                compose,
            };
            // A target reads on past a fault that ends a workspace's reading.
            let mut paths = definition.read(Purpose::Workspace, repo, tree).paths;
            for named in definition.read(Purpose::Target, repo, tree).paths {
                if !paths.contains(&named) {
                    paths.push(named);
                }
            }
            found.extend(paths.into_iter().map(|named| (path.clone(), named)));
        }
    }
    Ok(found)
}

/// Returns `None` if there is no such file, and a fault if it is too large.
fn read(repo: &Repo, tree: Sha, path: &RepoPath) -> Result<Option<Result<Vec<u8>, Fault>>> {
    let Some((_, blob)) = repo.route(tree, path)?.file() else {
        return Ok(None);
    };
    Ok(Some(repo.parse(blob, |bytes| Ok(bytes.to_vec()))?))
}
