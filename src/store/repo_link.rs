//! Which state folder is a repo's. Each names the other, so a repo that is moved keeps its state,
//! and a copy of it does not get that state.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::StateDir;
use crate::base::text;
use crate::model::names::slug;

/// In the git folder. It has an empty file named after each state folder, since several users may
/// have one for the repo.
const MARKERS_FOLDER: &str = "agentlab/states";
/// In the state folder. It has the path of the git folder.
pub(super) const REPO_PATH_FILE: &str = "repo-path";

/// The name of the repo's folder under `home`, which may not exist yet.
pub(super) fn find_id(home: &Path, repo_name: &str, git_dir: &Path) -> String {
    let is_free = |id: &String| !belongs_to_another_repo(&home.join(id), id, git_dir);
    let mut marked = marked_ids(git_dir);
    marked.retain(|id| home.join(id).is_dir() && is_free(id));
    let is_linked = |id: &&String| linked_repo(&home.join(id)).as_deref() == Some(git_dir);
    if let Some(id) = marked.iter().find(is_linked).or(marked.first()) {
        return id.clone();
    }
    let usual_id = id_from_path(repo_name, git_dir);
    let mut id = usual_id.clone();
    let mut number = 1;
    while !is_free(&id) {
        number += 1;
        id = format!("{usual_id}-{number}");
    }
    id
}

impl StateDir {
    /// A repo or a folder that cannot be written is still found by the repo's path.
    pub(super) fn link_to_repo(&self) {
        if let Some(git_dir) = &self.git_dir {
            let _ = self.write_links(git_dir);
        }
    }

    fn write_links(&self, git_dir: &Path) -> io::Result<()> {
        let marker = marker_path(git_dir, &self.repo_id);
        if !marker.exists() {
            fs::create_dir_all(git_dir.join(MARKERS_FOLDER))?;
            fs::write(marker, "")?;
        }
        if linked_repo(&self.folder).as_deref() != Some(git_dir) {
            let path = git_dir.as_os_str().as_encoded_bytes();
            fs::write(self.folder.join(REPO_PATH_FILE), path)?;
        }
        Ok(())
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

fn marked_ids(git_dir: &Path) -> Vec<String> {
    let markers = fs::read_dir(git_dir.join(MARKERS_FOLDER));
    let mut ids = Vec::new();
    for marker in markers.into_iter().flatten().flatten() {
        ids.extend(marker.file_name().into_string());
    }
    ids.sort();
    ids
}

fn id_from_path(repo_name: &str, git_dir: &Path) -> String {
    let name = slug(repo_name).replace(['.', '_'], "-");
    let name: String = name.chars().take(30).collect();
    let path_digest = text::digest([git_dir.as_os_str().as_encoded_bytes()]);
    let path_id = &path_digest[..6];
    match name.trim_matches('-') {
        "" => path_id.to_owned(),
        name => format!("{name}-{path_id}"),
    }
}
