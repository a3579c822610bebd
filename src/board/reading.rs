//! The documents that the read order names, as trunk has them.

use anyhow::Result;

use crate::documents::config::Config;
use crate::documents::decode;
use crate::documents::entrypoint::{Need, Reading, read_order};
use crate::documents::layout::ENTRYPOINT;
use crate::documents::names::{Name, RepoPath, Sha};
use crate::documents::values::Pattern;
use crate::repo::Repo;

/// About 250,000 tokens: more than most models take.
const MAX_READING: usize = 1 << 20;

/// Where the documents are read from.
#[derive(Clone, Copy)]
pub struct Shelf<'a> {
    pub name: &'a str,
    pub tree: Sha,
    pub config: &'a Config,
}

pub struct Document {
    pub path: RepoPath,
    pub blob: Sha,
    pub text: String,
}

/// The entrypoint and then each document, once and in order; or why the task must wait.
pub fn gather(repo: &Repo, trunk: Shelf<'_>, agent: &Name) -> Result<Result<Vec<Document>, String>> {
    let branch = trunk.name;
    let entrypoint = match load(repo, trunk.tree, RepoPath::root().child(ENTRYPOINT))? {
        Some(Ok(document)) => document,
        Some(Err(cause)) => return Ok(Err(cause)),
        None => {
            return Ok(Err(format!(
                "there is no {ENTRYPOINT} on {branch}; add one, with a numbered list of what every agent must read"
            )));
        }
    };
    let order = read_order(&entrypoint.text);
    if order.is_empty() {
        return Ok(Err(format!(
            "{ENTRYPOINT} has no read order; add a numbered list that names documents, such as `1. AGENTS.md`"
        )));
    }

    let mut documents = vec![entrypoint];
    let mut size = documents[0].text.len();
    for Reading { name, line, need } in order {
        let name = name.replace("{agent}", agent);
        let at = format!("{ENTRYPOINT}:{line}");
        let Some(paths) = expand(repo, trunk.tree, &name, need)? else {
            if need == Need::Required {
                return Ok(Err(format!(
                    "{at} requires {name}, which is not on {branch}; add it, or mark the item \"(optional)\""
                )));
            }
            continue;
        };
        for path in paths {
            if trunk.config.in_task_folder(&path) {
                return Ok(Err(format!(
                    "{at} names {path}, but a task folder changes without approval; move the document out of it"
                )));
            }
            if documents.iter().any(|document| document.path == path) {
                continue;
            }
            match load(repo, trunk.tree, path)? {
                Some(Ok(document)) => {
                    size += document.text.len();
                    documents.push(document);
                }
                Some(Err(cause)) => {
                    return Ok(Err(format!("{at} names a document that cannot be used: {cause}")));
                }
                None => {}
            }
            if size > MAX_READING {
                return Ok(Err(format!(
                    "{at} takes the required reading past {} KiB; shorten the read order",
                    MAX_READING >> 10
                )));
            }
        }
    }
    Ok(Ok(documents))
}

/// `None` if there is no such file.
pub fn load(repo: &Repo, tree: Sha, path: RepoPath) -> Result<Option<Result<Document, String>>> {
    let Some(blob) = repo.follow(tree, &path)? else { return Ok(None) };
    let text = repo.parse(blob, decode)?.map_err(|fault| fault.at(&path));
    Ok(Some(text.map(|text| Document { path, blob, text })))
}

/// The files that a name stands for, or `None` if it is missing.
///
/// A glob may match nothing (no loop is open) as long as its folder exists, which rules out a typo.
fn expand(repo: &Repo, tree: Sha, name: &str, need: Need) -> Result<Option<Vec<RepoPath>>> {
    let Some(path) = name.parse::<RepoPath>().ok().filter(|path| !path.is_empty()) else { return Ok(None) };
    if repo.follow(tree, &path)?.is_some() {
        return Ok(Some(vec![path]));
    }
    let Some(pattern) = path.parse::<Pattern>().ok().filter(|_| need != Need::IfAFile) else {
        return Ok(None);
    };
    let fixed: Vec<&str> = path.split('/').take_while(|part| !part.contains(['*', '?', '[', '{'])).collect();
    let files = repo.files(tree, &fixed.join("/"))?;
    let folder_exists = !fixed.is_empty() && !files.is_empty();
    let matches = files
        .into_iter()
        .map(|file| file.path)
        .filter(|path| pattern.matches(path) && !path.file_name().starts_with('.'));
    Ok(Some(matches.collect::<Vec<_>>()).filter(|matches| folder_exists || !matches.is_empty()))
}
