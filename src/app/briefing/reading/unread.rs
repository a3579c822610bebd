//! Finds the documents that people wrote for agents to read, and that no agent is given.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{ReadingSource, gather_all};
use crate::git::Repo;
use crate::model::layout::{self, ENTRYPOINT};
use crate::model::names::{RepoPath, Sha};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Unread {
    pub path: RepoPath,
    pub line: Option<usize>,
    pub message: String,
}

/// Returns nothing if the required reading has a fault, since that is reported already and may be
/// the cause of the rest.
pub fn unread(repo: &Repo, source: ReadingSource<'_>) -> Result<Vec<Unread>> {
    let mut unread = BTreeSet::new();
    let mut given_blobs = HashSet::new();
    for agent in source.config.agents.keys() {
        let Ok(gathered) = gather_all(repo, source, agent)? else {
            return Ok(Vec::new());
        };
        given_blobs.extend(gathered.documents.iter().map(|document| document.blob));
        for left_out in gathered.left_out {
            unread.insert(Unread {
                message: left_out.to_string(),
                path: left_out.named_in,
                line: Some(left_out.line),
            });
        }
    }

    let candidates = repo.search(
        source.tree,
        |folder| !source.config.in_task_folder(folder),
        |folder, name| layout::is_rules(folder, name),
    )?;
    for (path, _) in candidates {
        let blobs = rules_at(repo, source.tree, &path)?;
        if blobs.iter().any(|blob| !given_blobs.contains(blob)) {
            let message = if is_named_for_no_agent(&path, source) {
                let name = path.stem();
                format!(
                    "no agent is given these rules; add the agent `{name}` to the config, add them \
                     to the read order in {ENTRYPOINT}, or delete them"
                )
            } else {
                format!("no agent is given these rules; add them to the read order in {ENTRYPOINT}")
            };
            unread.insert(Unread {
                path,
                line: None,
                message,
            });
        }
    }
    Ok(unread.into_iter().collect())
}

/// Whether it is `agents/NAME.md`, and the config has no agent of that name.
fn is_named_for_no_agent(path: &RepoPath, source: ReadingSource<'_>) -> bool {
    let name = path.stem();
    **path == format!("{}/{name}.md", layout::RULES) && source.config.agent(name).is_none()
}

/// The blobs of the rules files that a path stands for.
///
/// A search returns every link whatever its name, and a link may lead to a whole folder of rules.
fn rules_at(repo: &Repo, tree: Sha, path: &RepoPath) -> Result<Vec<Sha>> {
    let route = repo.route(tree, path)?;
    let mut blobs = Vec::new();
    if let Some((_, blob)) = route.file() {
        if layout::is_rules(path.parent(), path.file_name()) {
            blobs.push(blob);
        }
    } else if let Some(folder) = &route.end
        && layout::is_rules_folder(path)
    {
        for file in repo.files(tree, folder)? {
            if layout::is_markdown(&file.path) {
                blobs.push(file.entry.id);
            }
        }
    }
    Ok(blobs)
}
