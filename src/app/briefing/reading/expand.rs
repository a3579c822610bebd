//! Turns a name in the entrypoint into the files that it stands for.

use anyhow::Result;

use super::Omission;
use crate::git::Repo;
use crate::model::entrypoint::Need;
use crate::model::names::{RepoPath, Sha};
use crate::model::values::Pattern;

/// `name` is a file, a folder or a glob.
///
/// A glob may match nothing as long as its folder exists, which rules out a typing mistake.
pub(super) fn expand(
    repo: &Repo,
    tree: Sha,
    name: &str,
    need: Need,
) -> Result<Result<Vec<RepoPath>, Omission>> {
    let path = match name.parse::<RepoPath>() {
        Ok(path) if !path.is_empty() && need != Need::Address => path,
        _ => return Ok(Err(Omission::NotInRepo)),
    };
    let route = repo.route(tree, &path)?;
    if route.file().is_some() {
        return Ok(Ok(vec![path]));
    }
    if route.entry.is_some() && !need.is_listed() {
        return Ok(Err(Omission::Folder));
    }
    let pattern = match path.parse::<Pattern>() {
        Ok(pattern) if need != Need::IfAFile => pattern,
        _ => return Ok(Err(Omission::Missing)),
    };

    let folder = literal_prefix(&path);
    let Some(real_folder) = repo.route(tree, &folder)?.end else {
        return Ok(Err(Omission::NotInRepo));
    };
    let files = repo.files(tree, &real_folder)?;
    let folder_exists = !folder.is_empty() && !files.is_empty();
    let mut matches = Vec::new();
    for file in files {
        // The pattern is matched against the path as it is written, before links are followed.
        let relative = file.path[real_folder.len()..].trim_start_matches('/');
        let path = folder.child(relative);
        if pattern.matches(&path) && !path.file_name().starts_with('.') {
            matches.push(path);
        }
    }
    if matches.is_empty() && !folder_exists {
        return Ok(Err(Omission::Missing));
    }
    Ok(Ok(matches))
}

/// The leading parts of a glob that have no wildcard in them.
fn literal_prefix(glob: &RepoPath) -> RepoPath {
    let mut prefix = RepoPath::root();
    for part in glob.split('/') {
        if part.contains(['*', '?', '[', '{']) {
            break;
        }
        prefix = prefix.child(part);
    }
    prefix
}
