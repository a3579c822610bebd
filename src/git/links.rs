//! Where a path leads through symbolic links.

use anyhow::Result;

use super::{Entry, Mode, Repo};
use crate::model::names::{RepoPath, Sha};

const MAX_LINKS: usize = 8;

pub struct Route {
    /// The links on the way, to folders as well as to files.
    pub links: Vec<RepoPath>,
    /// Where it ends, whether or not anything is there. It is `None` if the route leaves the tree,
    /// or goes in a circle.
    pub end: Option<RepoPath>,
    pub entry: Option<Entry>,
}

impl Route {
    /// The real path and the blob, if it ends at a file.
    pub fn file(&self) -> Option<(RepoPath, Sha)> {
        let entry = self.entry.filter(|entry| entry.is_regular())?;
        Some((self.end.clone()?, entry.id))
    }
}

impl Repo {
    pub fn route(&self, tree: Sha, path: &RepoPath) -> Result<Route> {
        let mut route = Route {
            links: Vec::new(),
            end: None,
            entry: None,
        };
        let mut path = path.clone();
        while route.links.len() <= MAX_LINKS {
            let Some((reached, entry)) = self.walk_to_first_link(tree, &path)? else {
                route.end = Some(path);
                break;
            };
            if entry.mode != Mode::Symlink {
                route.end = Some(path);
                route.entry = Some(entry);
                break;
            }
            let target = String::from_utf8_lossy(&self.blob(entry.id)?).into_owned();
            let rest = &path[reached.len()..];
            let next = format!("{}/{target}{rest}", reached.parent()).parse();
            route.links.push(reached);
            match next {
                Ok(next) if !target.starts_with('/') => path = next,
                _ => break,
            }
        }
        Ok(route)
    }

    /// The first link on the way to `path`, or else what is at `path`.
    fn walk_to_first_link(&self, tree: Sha, path: &RepoPath) -> Result<Option<(RepoPath, Entry)>> {
        let mut entry = Entry {
            id: tree,
            mode: Mode::Folder,
        };
        let mut walked = RepoPath::root();
        for name in path.split('/') {
            match entry.mode {
                Mode::Symlink => break,
                Mode::Folder => {}
                _ => return Ok(None),
            }
            let Some(child) = self.entry(entry.id, name)? else {
                return Ok(None);
            };
            entry = child;
            walked = walked.child(name);
        }
        Ok(Some((walked, entry)))
    }
}
