//! The documents that the read order names and those that they import, as trunk has them.

pub mod unread;

use std::collections::HashSet;
use std::fmt;

use anyhow::Result;

use crate::git::Repo;
use crate::model::config::Config;
use crate::model::decode;
use crate::model::entrypoint::imports::{Import, imports, may_have_imports};
use crate::model::entrypoint::{Need, Reading, read_order};
use crate::model::layout::ENTRYPOINT;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::values::Pattern;

/// About 250,000 tokens: more than most models take.
const MAX_READING: usize = 1 << 20;

/// Where the documents are read from.
#[derive(Clone, Copy)]
pub struct ReadingSource<'a> {
    pub name: &'a str,
    pub tree: Sha,
    pub config: &'a Config,
}

pub struct Document {
    pub path: RepoPath,
    pub blob: Sha,
    pub text: String,
}

#[derive(Default)]
pub struct Gathered {
    /// The entrypoint and then each document, once and in order, each followed by what it imports.
    pub documents: Vec<Document>,
    pub left_out: Vec<LeftOut>,
}

/// Something that a document names, which is not read and does not hold tasks either.
pub struct LeftOut {
    pub named_in: RepoPath,
    pub line: usize,
    pub name: String,
    pub why: Omission,
}

pub enum Omission {
    Missing,
    NotInRepo,
    Folder,
    InTaskFolder,
    Unreadable(String),
    OutsideReadOrder,
    OnlyMentioned,
}

/// The documents alone; or why the task must wait.
pub fn gather(
    repo: &Repo,
    trunk: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Vec<Document>, String>> {
    Ok(gather_all(repo, trunk, agent)?.map(|gathered| gathered.documents))
}

/// The documents and what is left out; or why the task must wait.
pub fn gather_all(
    repo: &Repo,
    trunk: ReadingSource<'_>,
    agent: &Name,
) -> Result<Result<Gathered, String>> {
    let mut reader = Reader {
        repo,
        trunk,
        gathered: Gathered::default(),
        real_paths: HashSet::new(),
        size: 0,
    };
    Ok(reader.read(agent)?.map(|()| reader.gathered))
}

/// `None` if there is no such file.
pub fn load(repo: &Repo, tree: Sha, path: RepoPath) -> Result<Option<Result<Document, String>>> {
    let Some((_, blob)) = repo.route(tree, &path)?.file() else {
        return Ok(None);
    };
    let text = repo.parse(blob, decode)?.map_err(|fault| fault.at(&path));
    Ok(Some(text.map(|text| Document { path, blob, text })))
}

struct Reader<'a> {
    repo: &'a Repo,
    trunk: ReadingSource<'a>,
    gathered: Gathered,
    /// Where the documents are once links are followed, so that none is read twice.
    real_paths: HashSet<RepoPath>,
    size: usize,
}

/// An import that is yet to be followed.
struct PendingImport {
    import: Import,
    /// The real path of the file that holds it.
    importer: RepoPath,
}

impl Reader<'_> {
    fn read(&mut self, agent: &Name) -> Result<Result<(), String>> {
        let branch = self.trunk.name;
        let entrypoint = RepoPath::root().child(ENTRYPOINT);
        let own_imports = match self.take(&entrypoint)? {
            Ok(imports) => imports,
            Err(Omission::Unreadable(cause)) => return Ok(Err(cause)),
            Err(_) => {
                return Ok(Err(format!(
                    "there is no {ENTRYPOINT} on {branch}; add one, with a numbered list of what every agent must read"
                )));
            }
        };
        let order = read_order(&self.gathered.documents[0].text);
        let has_list = order.iter().any(|reading| reading.need.is_listed());
        let (unread, order): (Vec<_>, Vec<_>) = order
            .into_iter()
            .partition(|reading| matches!(reading.need, Need::Elsewhere | Need::Mentioned));
        for reading in order {
            let at = format!("{ENTRYPOINT}:{}", reading.line);
            let name = reading.name.replace("{agent}", agent);
            match self.read_item(Reading {
                name: name.clone(),
                ..reading
            })? {
                Ok(()) if self.size <= MAX_READING => {}
                Ok(()) => return Ok(Err(too_long(&at))),
                Err(Omission::InTaskFolder) => {
                    return Ok(Err(format!(
                        "{at} names {name}, but a task folder changes without approval; move the document out of it"
                    )));
                }
                Err(Omission::Unreadable(cause)) => {
                    return Ok(Err(format!(
                        "{at} names a document that cannot be used: {cause}"
                    )));
                }
                Err(_) => {
                    return Ok(Err(format!(
                        "{at} requires {name}, which is not on {branch}; add it, or mark the item \"(optional)\""
                    )));
                }
            }
        }
        // These come last, so that an item which is written as an import keeps its place in the order.
        self.follow(own_imports)?;
        if self.size > MAX_READING {
            return Ok(Err(too_long(ENTRYPOINT)));
        }
        if !has_list && self.gathered.documents.len() == 1 {
            return Ok(Err(format!(
                "{ENTRYPOINT} has no read order; add a numbered list that names documents, such as `1. AGENTS.md`"
            )));
        }
        for reading in unread {
            let name = reading.name.replace("{agent}", agent);
            if reading.need == Need::Mentioned && self.names_unread_files(&name)? {
                self.leave_out(&entrypoint, reading.line, &name, Omission::OnlyMentioned);
            } else if reading.need == Need::Elsewhere && self.is_unread_file(&name)? {
                self.leave_out(&entrypoint, reading.line, &name, Omission::OutsideReadOrder);
            }
        }
        Ok(Ok(()))
    }

    fn is_unread_file(&self, name: &str) -> Result<bool> {
        let Ok(path) = name.parse() else {
            return Ok(false);
        };
        let file = self.repo.route(self.trunk.tree, &path)?.file();
        Ok(file.is_some_and(|(real_path, _)| !self.real_paths.contains(&real_path)))
    }

    /// Whether a file, a glob or a folder holds anything that has not been read.
    fn names_unread_files(&self, name: &str) -> Result<bool> {
        match self.expand(name, Need::Mentioned)? {
            Ok(paths) => {
                for path in paths {
                    if self.is_unread_file(&path)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            // With no slash it is as likely to be a word, such as `docs` or `test`.
            Err(Omission::Folder) => Ok(name.contains('/')),
            Err(_) => Ok(false),
        }
    }

    /// The inner error holds the task. What is not plainly listed never does, and is left out instead.
    fn read_item(&mut self, Reading { name, line, need }: Reading) -> Result<Result<(), Omission>> {
        let entrypoint = RepoPath::root().child(ENTRYPOINT);
        let paths = match (self.expand(&name, need)?, need) {
            (Ok(paths), _) => paths,
            (Err(why), Need::Required) => return Ok(Err(why)),
            (Err(_), Need::Optional | Need::IfAFile) => Vec::new(),
            (Err(why), _) => {
                self.leave_out(&entrypoint, line, &name, why);
                Vec::new()
            }
        };
        for path in paths {
            match self.take(&path)? {
                Ok(imports) => self.follow(imports)?,
                // A glob can match a link that leads nowhere.
                Err(why @ (Omission::InTaskFolder | Omission::Unreadable(_)))
                    if need.is_listed() =>
                {
                    return Ok(Err(why));
                }
                Err(why) => self.leave_out(&entrypoint, line, &path, why),
            }
            if self.size > MAX_READING {
                break;
            }
        }
        Ok(Ok(()))
    }

    /// Adds a document unless it is there already, and returns its imports.
    fn take(&mut self, path: &RepoPath) -> Result<Result<Vec<PendingImport>, Omission>> {
        let route = self.repo.route(self.trunk.tree, path)?;
        let Some((real_path, blob)) = route.file() else {
            return Ok(Err(match route.entry {
                Some(entry) if entry.folder().is_some() => Omission::Folder,
                None if route.end.is_some() => Omission::Missing,
                _ => Omission::NotInRepo,
            }));
        };
        if route
            .links
            .iter()
            .chain([&real_path])
            .any(|step| self.trunk.config.in_task_folder(step))
        {
            return Ok(Err(Omission::InTaskFolder));
        }
        if self.real_paths.contains(&real_path) {
            return Ok(Ok(Vec::new()));
        }
        let text = match self.repo.parse(blob, decode)? {
            Ok(text) => text,
            Err(fault) => return Ok(Err(Omission::Unreadable(fault.at(path)))),
        };
        let found = if may_have_imports(&real_path) {
            imports(&text)
        } else {
            Vec::new()
        };
        let pending = found
            .into_iter()
            .map(|import| PendingImport {
                import,
                importer: real_path.clone(),
            })
            .collect();
        self.size += text.len();
        self.real_paths.insert(real_path);
        self.gathered.documents.push(Document {
            path: path.clone(),
            blob,
            text,
        });
        Ok(Ok(pending))
    }

    /// Depth first, so that each file comes right after the one that imports it.
    fn follow(&mut self, mut stack: Vec<PendingImport>) -> Result<()> {
        stack.reverse();
        while self.size <= MAX_READING
            && let Some(PendingImport { import, importer }) = stack.pop()
        {
            let mut outcome = Err(Omission::NotInRepo);
            for candidate in import.candidates(&importer) {
                if matches!(outcome, Err(Omission::NotInRepo | Omission::Missing)) {
                    outcome = self.take(&candidate)?;
                }
            }
            match outcome {
                Ok(imports) => stack.extend(imports.into_iter().rev()),
                Err(Omission::Missing | Omission::NotInRepo) if !import.is_plainly_a_path() => {}
                Err(Omission::Folder) if !import.name.contains('/') => {}
                Err(why) => {
                    self.leave_out(&importer, import.line, &format!("@{}", import.name), why)
                }
            }
        }
        Ok(())
    }

    /// The files that a name stands for.
    ///
    /// A glob may match nothing (no loop is open) as long as its folder exists, which rules out a typo.
    fn expand(&self, name: &str, need: Need) -> Result<Result<Vec<RepoPath>, Omission>> {
        let path = match name.parse::<RepoPath>() {
            Ok(path) if !path.is_empty() && need != Need::Address => path,
            _ => return Ok(Err(Omission::NotInRepo)),
        };
        let tree = self.trunk.tree;
        let route = self.repo.route(tree, &path)?;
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
        let fixed = path
            .split('/')
            .take_while(|part| !part.contains(['*', '?', '[', '{']));
        let folder = fixed.fold(RepoPath::root(), |folder, name| folder.child(name));
        let Some(real_folder) = self.repo.route(tree, &folder)?.end else {
            return Ok(Err(Omission::NotInRepo));
        };
        let files = self.repo.files(tree, &real_folder)?;
        let folder_exists = !folder.is_empty() && !files.is_empty();
        let mut matches = Vec::new();
        for file in files {
            let path = folder.child(file.path[real_folder.len()..].trim_start_matches('/'));
            if pattern.matches(&path) && !path.file_name().starts_with('.') {
                matches.push(path);
            }
        }
        Ok(if folder_exists || !matches.is_empty() {
            Ok(matches)
        } else {
            Err(Omission::Missing)
        })
    }

    fn leave_out(&mut self, named_in: &RepoPath, line: usize, name: &str, why: Omission) {
        let left_out = &mut self.gathered.left_out;
        let is_said = |known: &LeftOut| {
            known.named_in == *named_in
                && known.name.trim_start_matches('@') == name.trim_start_matches('@')
        };
        if !left_out.iter().any(is_said) {
            left_out.push(LeftOut {
                named_in: named_in.clone(),
                line,
                name: name.into(),
                why,
            });
        }
    }
}

fn too_long(at: &str) -> String {
    format!(
        "{at} takes the required reading past {} KiB; shorten the read order",
        MAX_READING >> 10
    )
}

impl fmt::Display for LeftOut {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match &self.why {
            Omission::Missing => "no such file is committed",
            Omission::NotInRepo => "it is outside the repo",
            Omission::Folder => {
                "it is a folder, which is read only if an item of the read order names it"
            }
            Omission::InTaskFolder => "a task folder changes without approval",
            Omission::Unreadable(cause) => cause,
            Omission::OutsideReadOrder => "its list is not under the read order",
            Omission::OnlyMentioned => {
                "it is only mentioned, and no item of the read order names it"
            }
        };
        write!(formatter, "{} is left out of the reading: {why}", self.name)
    }
}
