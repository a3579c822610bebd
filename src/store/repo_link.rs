//! Which state folder is a repo's. Each names the other, so a repo that is moved keeps its state,
//! and a copy of it does not get that state.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::StateDir;
use crate::base::text;
use crate::model::names::slug;

/// In the git folder. It has a file named after each state folder, since several users may have
/// one for the repo. Each holds a digest of the clone's identity.
const MARKERS_FOLDER: &str = "agentlab/states";
/// In the state folder. It has the path of the git folder.
pub(super) const REPO_PATH_FILE: &str = "repo-path";

static ID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^([a-z0-9-]+-)?[0-9a-f]{6}(-[2-9])?$").expect("the pattern is valid")
});

/// The name of the repo's folder under `home`, which may not exist yet.
pub(super) fn find_id(home: &Path, repo_name: &str, git_dir: &Path) -> String {
    let is_free = |id: &String| !belongs_to_another_repo(&home.join(id), id, git_dir);
    let mut marked = marked_ids(git_dir);
    marked.retain(|id| home.join(id).is_dir() && is_free(id));
    let is_linked = |id: &&String| linked_repo(&home.join(id)).as_deref() == Some(git_dir);
    if let Some(id) = marked.iter().find(is_linked).or(marked.first()) {
        return id.clone();
    }
    // The repo may have been cloned again in its old place.
    if let Some(id) = last_id_linked_to(home, git_dir) {
        return id;
    }
    // A state folder from 0.1.0 has no link, and is named after the path alone.
    let id_of_path = id_from(repo_name, git_dir, "");
    if home.join(&id_of_path).is_dir() && is_free(&id_of_path) {
        return id_of_path;
    }
    // If the state folder was lost, the clone's containers still have their names.
    let identity = identity_of(home, git_dir);
    let mut marked = marked_ids(git_dir).into_iter();
    if let Some(id) = marked.find(|id| is_marked_as(git_dir, id, &identity) && is_free(id)) {
        return id;
    }
    let usual_id = id_from(repo_name, git_dir, &identity);
    let mut id = usual_id.clone();
    let mut number = 1;
    while !is_free(&id) {
        number += 1;
        id = format!("{usual_id}-{number}");
    }
    id
}

impl StateDir {
    /// A repo that cannot be written is still found by the state folder's link to it.
    pub(super) fn link_to_repo(&self) {
        let Some(git_dir) = &self.git_dir else {
            return;
        };
        let identity = identity_of(self.root(), git_dir);
        if !is_marked_as(git_dir, &self.repo_id, &identity) {
            let _ = fs::create_dir_all(git_dir.join(MARKERS_FOLDER));
            let _ = fs::write(marker_path(git_dir, &self.repo_id), identity);
        }
        if linked_repo(&self.folder).as_deref() != Some(git_dir) {
            let path = git_dir.as_os_str().as_encoded_bytes();
            let _ = fs::write(self.folder.join(REPO_PATH_FILE), path);
        }
    }
}

fn belongs_to_another_repo(state_folder: &Path, id: &str, git_dir: &Path) -> bool {
    let Some(other) = linked_repo(state_folder) else {
        return false;
    };
    // The old path may have become a link to the new one.
    let is_same = other.canonicalize().is_ok_and(|other| other == git_dir);
    !is_same && marker_path(&other, id).exists()
}

fn linked_repo(state_folder: &Path) -> Option<PathBuf> {
    let path = fs::read(state_folder.join(REPO_PATH_FILE)).ok()?;
    Some(OsString::from_vec(path).into())
}

fn marker_path(git_dir: &Path, id: &str) -> PathBuf {
    git_dir.join(MARKERS_FOLDER).join(id)
}

fn is_marked_as(git_dir: &Path, id: &str, identity: &str) -> bool {
    fs::read_to_string(marker_path(git_dir, id)).is_ok_and(|marked| marked == identity)
}

fn marked_ids(git_dir: &Path) -> Vec<String> {
    names_in(&git_dir.join(MARKERS_FOLDER))
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names.extend(entry.file_name().into_string());
    }
    names.sort();
    names
}

fn last_id_linked_to(home: &Path, git_dir: &Path) -> Option<String> {
    let mut ids = names_in(home);
    // A folder with another name is one that somebody has copied or set aside.
    ids.retain(|id| ID.is_match(id) && linked_repo(&home.join(id)).as_deref() == Some(git_dir));
    ids.into_iter().max_by_key(|id| {
        let link = fs::metadata(home.join(id).join(REPO_PATH_FILE));
        link.and_then(|link| link.modified()).ok()
    })
}

/// What tells this clone from one at the same path that another machine, container or user has. The
/// two may share an engine, on which each must have its own names.
fn identity_of(home: &Path, git_dir: &Path) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let inode = fs::metadata(git_dir).map_or(0, |metadata| metadata.ino());
    let made_at = nanosecond_of_creation(git_dir).unwrap_or(0);
    text::digest([format!("{host} {} {inode} {made_at}", home.display())])
}

/// With musl, the standard library does not ask for this.
#[cfg(target_os = "linux")]
fn nanosecond_of_creation(folder: &Path) -> Option<u32> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    let status = statx(CWD, folder, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    Some(status.stx_btime.tv_nsec)
}

#[cfg(not(target_os = "linux"))]
fn nanosecond_of_creation(folder: &Path) -> Option<u32> {
    let made_at = fs::metadata(folder).ok()?.created().ok()?;
    Some(
        made_at
            .duration_since(std::time::UNIX_EPOCH)
            .ok()?
            .subsec_nanos(),
    )
}

fn id_from(repo_name: &str, git_dir: &Path, identity: &str) -> String {
    let name = slug(repo_name).replace(['.', '_'], "-");
    let name: String = name.chars().take(30).collect();
    let source = [git_dir.as_os_str().as_encoded_bytes(), identity.as_bytes()].concat();
    let digest = text::digest([source.as_slice()]);
    let short_digest = &digest[..6];
    match name.trim_matches('-') {
        "" => short_digest.to_owned(),
        name => format!("{name}-{short_digest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_folder_that_is_named_after_the_path_alone_is_found() {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join("control-4fa39f")).unwrap();
        let id = find_id(home.path(), "control", Path::new("/srv/control/.git"));
        assert_eq!(id, "control-4fa39f");
    }

    #[test]
    fn two_users_of_one_clone_get_two_ids() {
        let folder = tempfile::tempdir().unwrap();
        let id_in = |home: &str| find_id(&folder.path().join(home), "control", folder.path());
        assert_eq!(id_in("one"), id_in("one"));
        assert_ne!(id_in("one"), id_in("other"));
    }
}
