//! What an agent's branch would do to trunk, and which of it the approved config does not allow.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;

use super::leaks::secrets_in;
use super::linked::Linked;
use super::{RunsEntry, proposed_runs};
use crate::base::problem::refuse;
use crate::base::text;
use crate::git::{Change, Commit, Entry, Merge, Mode, Repo, closing};
use crate::model::config::Config;
use crate::model::layout;
use crate::model::names::{RepoPath, Sha, TaskId};
use crate::model::records::Finding;
use crate::store::mask::Mask;

/// A branch, held against trunk.
pub struct BranchReview {
    pub head: Sha,
    pub commits: Vec<Commit>,
    pub merge: Merge,
    /// What merging would change on trunk; if it conflicts, what the branch changed since it left trunk.
    pub changes: Vec<Change>,
    pub runs: Vec<RunsEntry>,
    pub findings: Vec<Finding>,
}

impl BranchReview {
    pub fn new(
        repo: &Repo,
        (config, mask): (&Config, &Mask),
        agent: &str,
        task: &TaskId,
        trunk: Sha,
        head: Sha,
    ) -> Result<Self> {
        let Some(base) = repo.merge_base(trunk, head)? else {
            refuse!(
                "the work on {task} shares no history with trunk",
                "rename its branch and run `agentlab retry {task}`"
            );
        };
        let merge = repo.merge(trunk, head)?;
        let (old, new) = match merge {
            Merge::Tree(tree) => (repo.tree_of(trunk)?, tree),
            Merge::Conflicts(_) => (repo.tree_of(base)?, repo.tree_of(head)?),
        };
        let changes = repo.changes(old, new)?;
        let commits = repo
            .commits(head, &[trunk])?
            .into_iter()
            .map(|id| repo.commit(id))
            .collect::<Result<Vec<_>>>()?;
        let runs = proposed_runs(repo, config, new, &changes)?;

        let linked = Linked::find(repo, repo.tree_of(trunk)?, config)?;
        let mut findings = BTreeSet::new();
        let mut find = |rule: &str, path: &str, message: String| {
            findings.insert(Finding {
                rule: rule.into(),
                path: mask.apply(path),
                message: mask.apply(&message),
            });
        };
        for change in &changes {
            let broken = [
                place(config, &linked, agent, task, change),
                shape(repo, change, mask)?,
            ];
            broken
                .into_iter()
                .flatten()
                .for_each(|(rule, message)| find(rule, &change.path, message));
        }
        for entry in &runs {
            entry
                .work
                .as_ref()
                .err()
                .into_iter()
                .for_each(|cause| find("plan", &entry.line, cause.clone()));
        }
        // A secret that a later commit removes is still in the history that a merge would publish.
        let mut edits: Vec<(Change, Vec<Sha>)> = changes
            .iter()
            .map(|change| (change.clone(), Vec::new()))
            .collect();
        for commit in &commits {
            let parents = commit
                .parents
                .iter()
                .map(|parent| repo.tree_of(*parent))
                .collect::<Result<Vec<_>>>()?;
            let (first, others) = parents
                .split_first()
                .map_or((old, &[][..]), |(first, others)| (*first, others));
            edits.extend(
                repo.changes(first, commit.tree)?
                    .into_iter()
                    .map(|change| (change, others.to_vec())),
            );
            for leak in mask.leaks_in(commit.message.as_bytes()) {
                let message = format!("its message has {}", leak.description);
                find("secret", &format!("commit {}", commit.id.short()), message);
            }
        }
        for (change, other_parents) in &edits {
            let others = other_parents
                .iter()
                .map(|tree| repo.entry(*tree, &change.path));
            let others = others.collect::<Result<Vec<_>>>()?;
            if others.contains(&change.new) {
                continue;
            }
            if change.old.is_none() {
                for leak in mask.leaks_in(change.path.as_bytes()) {
                    find(
                        "secret",
                        &change.path,
                        format!("has {} in its name", leak.description),
                    );
                }
            }
            let found = secrets_in(repo, change.new, mask)?;
            if found.is_empty() {
                continue;
            }
            let mut known = secrets_in(repo, change.old, mask)?;
            for entry in others {
                known.extend(secrets_in(repo, entry, mask)?);
            }
            for leak in found.difference(&known) {
                find("secret", &change.path, format!("adds {}", leak.description));
            }
        }
        Ok(Self {
            head,
            commits,
            merge,
            changes,
            runs,
            findings: findings.into_iter().collect(),
        })
    }
}

type Broken = Option<(&'static str, String)>;

fn place(config: &Config, linked: &Linked, name: &str, task: &TaskId, change: &Change) -> Broken {
    let path = &change.path;
    if let Some(source) = linked.source_of(path)
        && !config
            .agent(name)
            .is_some_and(|agent| agent.allow.matches(path))
    {
        let why = format!(
            "is protected, since {source} links to it or imports it, and not in {name}'s `allow`"
        );
        return Some(("protected", why));
    }
    let is_own_handoff = *path == layout::handoff(task) && !config.is_protected(path);
    if is_own_handoff
        || config
            .agent(name)
            .is_some_and(|agent| config.may_change(agent, path))
    {
        None
    } else if config.is_protected(path) {
        Some((
            "protected",
            format!("is protected, and not in {name}'s `allow`"),
        ))
    } else {
        Some(("lane", format!("is outside {name}'s lane")))
    }
}

fn shape(repo: &Repo, change: &Change, mask: &Mask) -> Result<Broken> {
    let Some(new) = change.new else {
        return Ok(None);
    };
    if change.exact_path.to_str() != Some(&text::line(&change.path)) {
        return Ok(Some((
            "name",
            "has invisible, control or non-UTF-8 characters in its name".into(),
        )));
    }
    // An approval's message names each plan exactly.
    if layout::is_plan(&change.path) && closing::disarm(&change.path) != *change.path {
        return Ok(Some((
            "name",
            "has a name that a forge would take as closing an issue".into(),
        )));
    }
    Ok(match new.mode {
        Mode::Submodule => Some((
            "submodule",
            "points to another repo, whose content cannot be reviewed here".into(),
        )),
        Mode::Symlink => {
            let target = String::from_utf8_lossy(&repo.blob(new.id)?).into_owned();
            escapes(&change.path, &target).then(|| {
                (
                    "symlink",
                    format!(
                        "links out of the tree, to {}",
                        text::short(&mask.apply(&target), 200)
                    ),
                )
            })
        }
        _ if !is_media(&change.path, new)
            && let Some(why) = repo.why_unshown(change)? =>
        {
            Some((
                "unshown",
                format!("has no diff that a person could read ({why})"),
            ))
        }
        _ if has_conflict_marks(repo, change.new)? && !has_conflict_marks(repo, change.old)? => {
            Some(("conflict", "still has the marks of a merge conflict".into()))
        }
        _ => None,
    })
}

/// Pictures, fonts and the like are binary by nature, and nothing runs them.
fn is_media(path: &RepoPath, entry: Entry) -> bool {
    const KINDS: &str =
        "png jpg jpeg gif webp avif ico pdf woff woff2 ttf otf mp3 mp4 ogg wav webm";
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    entry.mode == Mode::File
        && KINDS
            .split(' ')
            .any(|kind| kind.eq_ignore_ascii_case(extension))
}

fn has_conflict_marks(repo: &Repo, entry: Option<Entry>) -> Result<bool> {
    static MARKS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?ms-u)^<{7} .*?^={7}\r?$.*?^>{7} ").expect("valid"));
    let entry = entry.filter(|entry| entry.is_regular());
    entry.map_or(Ok(false), |entry| Ok(MARKS.is_match(&repo.blob(entry.id)?)))
}

fn escapes(link: &RepoPath, target: &str) -> bool {
    // After a name, which may itself be a link, there is no telling where `..` leads.
    let backtracks = target
        .split('/')
        .skip_while(|part| matches!(*part, "" | "." | ".."))
        .any(|part| part == "..");
    let resolved = format!("{}/{target}", link.parent()).parse::<RepoPath>();
    target.starts_with('/')
        || backtracks
        || resolved.map_or(true, |path| layout::is_within(&layout::fold(&path), ".git"))
}

/// A link's blob is where it points, which is published like any file's content.
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_point_anywhere_inside_the_tree() {
        let escapes = |target| escapes(&"a/link".parse().unwrap(), target);
        assert!(
            [
                "/etc/passwd",
                "../../x",
                "../.GIT/config",
                "other-link/../x"
            ]
            .into_iter()
            .all(escapes)
        );
        assert!(!["b", "../b/c", "./b"].into_iter().any(escapes));
    }

    #[test]
    fn keys_are_known_by_their_format_and_words_are_not() {
        let leaks = |text: &str| Mask::default().leaks_in(text.as_bytes());
        let key = format!("token: sk-ant-{}", "a1".repeat(20));
        assert_eq!(
            leaks(&key).first().unwrap().description,
            "what looks like an Anthropic or OpenAI key"
        );
        assert!(leaks("disk-admin-alert-for-the-monitoring-stack sk-ant-... AKIA").is_empty());
    }
}
