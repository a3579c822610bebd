//! What people wrote for agents to read, and no agent is given.

use std::collections::HashSet;

use anyhow::Result;

use super::{ReadingSource, gather_all};
use crate::git::Repo;
use crate::model::layout::{self, ENTRYPOINT};
use crate::model::names::RepoPath;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Unread {
    pub path: RepoPath,
    pub line: Option<usize>,
    pub message: String,
}

/// Empty while the reading holds tasks, since that fault is reported already and may be the cause of the rest.
pub fn unread(repo: &Repo, shelf: ReadingSource<'_>) -> Result<Vec<Unread>> {
    let mut unread = Vec::new();
    let mut given = HashSet::new();
    for agent in shelf.config.agents.keys() {
        let Ok(gathered) = gather_all(repo, shelf, agent)? else {
            return Ok(Vec::new());
        };
        given.extend(gathered.documents.iter().map(|document| document.blob));
        for left_out in gathered.left_out {
            let message = left_out.to_string();
            unread.push(Unread {
                path: left_out.named_in,
                line: Some(left_out.line),
                message,
            });
        }
    }

    let wants_folder = |folder: &RepoPath| !shelf.config.in_task_folder(folder);
    for (path, _) in repo.search(shelf.tree, wants_folder, |folder, name| {
        layout::is_rules(folder, name)
    })? {
        // The search returns every link, and a link may stand for a whole folder of rules.
        let route = repo.route(shelf.tree, &path)?;
        let mut blobs = Vec::new();
        if let Some((_, blob)) = route.file() {
            if layout::is_rules(path.parent(), path.file_name()) {
                blobs.push(blob);
            }
        } else if let Some(folder) = &route.end {
            let files = repo.files(shelf.tree, folder)?.into_iter();
            let rules = files
                .filter(|file| layout::is_rules_folder(&path) && layout::is_markdown(&file.path));
            blobs.extend(rules.map(|file| file.entry.id));
        }
        if blobs.iter().any(|blob| !given.contains(blob)) {
            let message = format!(
                "no agent is given these rules; add them to the read order in {ENTRYPOINT}"
            );
            unread.push(Unread {
                path,
                line: None,
                message,
            });
        }
    }
    unread.sort();
    unread.dedup();
    Ok(unread)
}
