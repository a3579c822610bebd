//! Where a path leads through symbolic links, and searches of a whole tree by name.

use anyhow::{Result, ensure};

use super::{Entry, Mode, Repo, oid};
use crate::model::names::{RepoPath, Sha};

const MAX_LINKS: usize = 8;
/// A few small trees that name each other can unfold without end.
const MAX_FOLDERS: usize = 1_000_000;

pub struct Route {
    /// The links on the way, to folders as well as to files.
    pub links: Vec<RepoPath>,
    /// Where it ends, whether or not anything is there. `None`: it leaves the tree, or goes in a circle.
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
        let mut links = Vec::new();
        let mut path = path.clone();
        while links.len() <= MAX_LINKS {
            let (link, blob) = match self.walk_to_first_link(tree, &path)? {
                Some((
                    link,
                    Entry {
                        id,
                        mode: Mode::Symlink,
                    },
                )) => (link, id),
                end => {
                    return Ok(Route {
                        links,
                        entry: end.map(|(_, entry)| entry),
                        end: Some(path),
                    });
                }
            };
            let target = String::from_utf8_lossy(&self.blob(blob)?).into_owned();
            let next = format!("{}/{target}{}", link.parent(), &path[link.len()..]).parse();
            links.push(link);
            match next {
                Ok(next) if !target.starts_with('/') => path = next,
                _ => break,
            }
        }
        Ok(Route {
            links,
            end: None,
            entry: None,
        })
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

    /// The links, and the files whose name is wanted, in every folder that is wanted. It is quicker than
    /// [`Self::files`], since it makes no path for the others.
    pub fn search(
        &self,
        tree: Sha,
        wants_folder: impl Fn(&RepoPath) -> bool,
        wants_file: impl Fn(&RepoPath, &str) -> bool,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let mut found = Vec::new();
        let mut folders = vec![(RepoPath::root(), tree)];
        let mut seen = 0;
        while let Some((folder, id)) = folders.pop() {
            seen += 1;
            ensure!(
                seen <= MAX_FOLDERS,
                "there are more than {MAX_FOLDERS} folders"
            );
            for (path, entry) in
                self.search_folder(id, &folder, |name| wants_file(&folder, name))?
            {
                if entry.mode != Mode::Folder {
                    found.push((path, entry));
                } else if wants_folder(&path) {
                    folders.push((path, entry.id));
                }
            }
        }
        found.sort_by(|(one, _), (other, _)| one.cmp(other));
        Ok(found)
    }

    /// The folders, the links and the wanted files that are directly in the tree `id`, which is at `folder`.
    pub fn search_folder(
        &self,
        id: Sha,
        folder: &RepoPath,
        wants_file: impl Fn(&str) -> bool,
    ) -> Result<Vec<(RepoPath, Entry)>> {
        let mut found = Vec::new();
        for child in &self.git.find_tree(oid(id))? {
            let name = String::from_utf8_lossy(child.name_bytes());
            let entry = Entry::of(&child);
            if matches!(entry.mode, Mode::Folder | Mode::Symlink)
                || entry.is_regular() && wants_file(&name)
            {
                found.push((folder.child(&name), entry));
            }
        }
        Ok(found)
    }

    /// Whether git's ignore rules cover this path of the working tree.
    pub fn ignores(&self, path: &str) -> bool {
        self.git.is_path_ignored(path).unwrap_or(false)
    }
}
