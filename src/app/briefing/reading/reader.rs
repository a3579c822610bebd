//! Walks the read order, and the imports of each document in it.

use std::collections::HashSet;

use anyhow::Result;

use super::expand::expand;
use super::{Document, Gathered, LeftOut, Omission, ReadingSource, UnusableReading};
use crate::git::Repo;
use crate::model::entrypoint::imports::{Import, imports, may_have_imports};
use crate::model::entrypoint::{Need, Reading, read_order};
use crate::model::layout::ENTRYPOINT;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::{decode, layout};

/// This is about 250,000 tokens, which is more than most models take.
const MAX_READING_BYTES: usize = 1 << 20;

/// Where a project may have rules for its whole tree, beside its top folder.
const PROJECT_RULES_FOLDERS: [&str; 5] = [
    ".claude",
    ".cursor/rules",
    ".windsurf/rules",
    ".clinerules",
    ".github",
];

pub(super) struct Reader<'a> {
    repo: &'a Repo,
    source: ReadingSource<'a>,
    entrypoint: RepoPath,
    gathered: Gathered,
    /// Where the documents are once links are followed, so that none is read twice.
    real_paths: HashSet<RepoPath>,
    size: usize,
    /// Tells, by its real path and its blob, a document that is to be passed over.
    is_withheld: &'a dyn Fn(&RepoPath, Sha) -> bool,
}

/// An import that is yet to be followed.
struct PendingImport {
    import: Import,
    /// The real path of the file that holds it.
    importer: RepoPath,
}

impl<'a> Reader<'a> {
    pub fn new(repo: &'a Repo, source: ReadingSource<'a>) -> Self {
        Self {
            repo,
            source,
            entrypoint: RepoPath::root().child(ENTRYPOINT),
            gathered: Gathered::default(),
            real_paths: HashSet::new(),
            size: 0,
            is_withheld: &|_, _| false,
        }
    }

    /// What only a withheld document imports is not read either. The entrypoint is always read.
    pub fn withholding(self, is_withheld: &'a dyn Fn(&RepoPath, Sha) -> bool) -> Self {
        Self {
            is_withheld,
            ..self
        }
    }

    /// The inner error says why the agent's tasks must wait.
    pub fn read(mut self, agent: &Name) -> Result<Result<Gathered, UnusableReading>> {
        let entrypoint_imports = match self.add_document(&self.entrypoint.clone())? {
            Ok(imports) => imports,
            Err(omission) => return Ok(Err(self.explain_no_entrypoint(omission))),
        };
        let mut order = read_order(&self.gathered.documents[0].text);
        for item in &mut order {
            item.name = item.name.replace("{agent}", agent);
        }

        for item in &order {
            if matches!(item.need, Need::Elsewhere | Need::Mentioned) {
                continue;
            }
            if let Err(omission) = self.read_item(item)? {
                return Ok(Err(self.explain_unusable_item(item, omission)));
            }
            if self.is_too_long() {
                return Ok(Err(too_long(Some(item.line))));
            }
        }
        // These come last, so that an item written as an import keeps its place in the order.
        self.follow_imports(entrypoint_imports)?;
        if self.is_too_long() {
            return Ok(Err(too_long(None)));
        }
        let has_list = order.iter().any(|item| item.need.is_listed());
        if !has_list && self.gathered.documents.len() + self.gathered.withheld == 1 {
            let problem = "has no read order; add a numbered list that names documents, such as \
                           `1. AGENTS.md`";
            return Ok(Err(UnusableReading::BadReadOrder {
                line: None,
                problem: problem.into(),
            }));
        }
        for item in &order {
            self.note_if_only_named(item)?;
        }
        Ok(Ok(self.gathered))
    }

    /// Reads these documents, folders or globs, and what they import. The inner error names one
    /// that cannot be read.
    pub fn read_named(mut self, names: &[String]) -> Result<Result<Gathered, String>> {
        for name in names {
            let paths = match expand(self.repo, self.source.tree, name, Need::Required)? {
                Ok(paths) => paths,
                Err(why) => return Ok(Err(format!("{name}: {why}"))),
            };
            for path in paths {
                match self.add_document(&path)? {
                    Ok(imports) => self.follow_imports(imports)?,
                    Err(why) => return Ok(Err(format!("{path}: {why}"))),
                }
                if self.is_too_long() {
                    let limit = MAX_READING_BYTES >> 10;
                    return Ok(Err(format!(
                        "{name}: it takes the reading past {limit} KiB"
                    )));
                }
            }
        }
        Ok(Ok(self.gathered))
    }

    /// Reads the rules files at the top of a project. One that cannot be read is named as left out,
    /// since the operator may have no way to mend it.
    pub fn read_rules(mut self) -> Result<Gathered> {
        let mut paths = Vec::new();
        for (name, _) in self.repo.children(self.source.tree)? {
            if layout::is_rules("", &name) && !layout::is_rules_folder(&name) {
                paths.push(RepoPath::root().child(&name));
            }
        }
        for folder in PROJECT_RULES_FOLDERS {
            for file in self.repo.files(self.source.tree, folder)? {
                if layout::is_rules(file.path.parent(), file.path.file_name()) {
                    paths.push(file.path);
                }
            }
        }
        for path in paths {
            let outcome = if self.is_too_long() {
                Err(Omission::TooLong)
            } else {
                self.add_document(&path)?
            };
            match outcome {
                Ok(imports) => self.follow_imports(imports)?,
                Err(why) => self.leave_out(LeftOut {
                    name: path.to_string(),
                    named_in: path,
                    line: 1,
                    why,
                }),
            }
        }
        Ok(self.gathered)
    }

    fn is_too_long(&self) -> bool {
        self.size > MAX_READING_BYTES
    }

    fn explain_no_entrypoint(&self, omission: Omission) -> UnusableReading {
        match omission {
            Omission::Unreadable(_, fault) => UnusableReading::UnreadableEntrypoint(fault),
            _ => UnusableReading::NoEntrypoint {
                source: self.source.name.into(),
            },
        }
    }

    fn explain_unusable_item(&self, item: &Reading, omission: Omission) -> UnusableReading {
        let name = &item.name;
        let problem = match omission {
            Omission::InTaskFolder => format!(
                "names {name}, but a task folder changes without approval; move the document out \
                 of it"
            ),
            Omission::Unreadable(path, fault) => {
                format!("names a document that cannot be used: {}", fault.at(&path))
            }
            _ => format!(
                "requires {name}, which is not on {}; add it, or mark the item \"(optional)\"",
                self.source.name
            ),
        };
        UnusableReading::BadReadOrder {
            line: Some(item.line),
            problem,
        }
    }

    /// Adds the documents of one item of the read order.
    ///
    /// The inner error holds the agent's tasks. Only an item that is plainly listed can cause one:
    /// any other is noted as left out.
    fn read_item(&mut self, item: &Reading) -> Result<Result<(), Omission>> {
        let paths = match expand(self.repo, self.source.tree, &item.name, item.need)? {
            Ok(paths) => paths,
            Err(omission) => {
                match item.need {
                    Need::Required => return Ok(Err(omission)),
                    Need::Optional | Need::IfAFile => {}
                    _ => self.leave_out_of_entrypoint(item.line, &item.name, omission),
                }
                return Ok(Ok(()));
            }
        };
        for path in paths {
            match self.add_document(&path)? {
                Ok(imports) => self.follow_imports(imports)?,
                Err(omission @ (Omission::InTaskFolder | Omission::Unreadable(..)))
                    if item.need.is_listed() =>
                {
                    return Ok(Err(omission));
                }
                // A glob can match a link that leads nowhere.
                Err(omission) => self.leave_out_of_entrypoint(item.line, &path, omission),
            }
            if self.is_too_long() {
                break;
            }
        }
        Ok(Ok(()))
    }

    /// Adds a document unless it is there already, and returns its imports.
    fn add_document(&mut self, path: &RepoPath) -> Result<Result<Vec<PendingImport>, Omission>> {
        let route = self.repo.route(self.source.tree, path)?;
        let Some((real_path, blob)) = route.file() else {
            let omission = match route.entry {
                Some(entry) if entry.folder().is_some() => Omission::Folder,
                None if route.end.is_some() => Omission::Missing,
                _ => Omission::NotInRepo,
            };
            return Ok(Err(omission));
        };
        let in_task_folder = |path: &RepoPath| self.source.config.in_task_folder(path);
        if in_task_folder(&real_path) || route.links.iter().any(in_task_folder) {
            return Ok(Err(Omission::InTaskFolder));
        }
        if self.real_paths.contains(&real_path) {
            return Ok(Ok(Vec::new()));
        }
        if *path != self.entrypoint && (self.is_withheld)(&real_path, blob) {
            self.real_paths.insert(real_path);
            self.gathered.withheld += 1;
            return Ok(Ok(Vec::new()));
        }
        let text = match self.repo.parse(blob, decode)? {
            Ok(text) => text,
            Err(fault) => return Ok(Err(Omission::Unreadable(path.clone(), fault))),
        };
        let mut pending = Vec::new();
        if may_have_imports(&real_path) {
            for import in imports(&text) {
                let importer = real_path.clone();
                pending.push(PendingImport { import, importer });
            }
        }
        self.size += text.len();
        self.real_paths.insert(real_path);
        self.gathered.documents.push(Document {
            path: path.clone(),
            blob,
            text,
        });
        Ok(Ok(pending))
    }

    /// Goes depth first, so that each file comes right after the one that imports it.
    fn follow_imports(&mut self, mut stack: Vec<PendingImport>) -> Result<()> {
        stack.reverse();
        while !self.is_too_long()
            && let Some(PendingImport { import, importer }) = stack.pop()
        {
            match self.add_import(&import, &importer)? {
                Ok(imports) => stack.extend(imports.into_iter().rev()),
                // A word after an `@` is often somebody's name and no import at all.
                Err(Omission::Missing | Omission::NotInRepo) if !import.is_plainly_a_path() => {}
                Err(Omission::Folder) if !import.name.contains('/') => {}
                Err(why) => self.leave_out(LeftOut {
                    named_in: importer,
                    line: import.line,
                    name: format!("@{}", import.name),
                    why,
                }),
            }
        }
        Ok(())
    }

    /// Tries each path that an import could mean, until something is at one of them.
    fn add_import(
        &mut self,
        import: &Import,
        importer: &RepoPath,
    ) -> Result<Result<Vec<PendingImport>, Omission>> {
        let mut outcome = Err(Omission::NotInRepo);
        for candidate in import.candidates(importer) {
            outcome = self.add_document(&candidate)?;
            if !matches!(outcome, Err(Omission::NotInRepo | Omission::Missing)) {
                break;
            }
        }
        Ok(outcome)
    }

    /// Notes a document that the entrypoint names outside the read order, unless it was read.
    fn note_if_only_named(&mut self, item: &Reading) -> Result<()> {
        let omission = match item.need {
            Need::Mentioned if self.names_unread_files(&item.name)? => Omission::OnlyMentioned,
            Need::Elsewhere if self.is_unread_file(&item.name)? => Omission::OutsideReadOrder,
            _ => return Ok(()),
        };
        self.leave_out_of_entrypoint(item.line, &item.name, omission);
        Ok(())
    }

    fn is_unread_file(&self, name: &str) -> Result<bool> {
        let Ok(path) = name.parse() else {
            return Ok(false);
        };
        let file = self.repo.route(self.source.tree, &path)?.file();
        Ok(file.is_some_and(|(real_path, _)| !self.real_paths.contains(&real_path)))
    }

    /// Whether a file, a glob or a folder holds anything that has not been read.
    fn names_unread_files(&self, name: &str) -> Result<bool> {
        match expand(self.repo, self.source.tree, name, Need::Mentioned)? {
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

    fn leave_out_of_entrypoint(&mut self, line: usize, name: &str, why: Omission) {
        self.leave_out(LeftOut {
            named_in: self.entrypoint.clone(),
            line,
            name: name.into(),
            why,
        });
    }

    /// A name is noted once for each document, whether or not it is written as an import.
    fn leave_out(&mut self, new: LeftOut) {
        let name = new.name.trim_start_matches('@');
        let is_noted = self.gathered.left_out.iter().any(|known| {
            known.named_in == new.named_in && known.name.trim_start_matches('@') == name
        });
        if !is_noted {
            self.gathered.left_out.push(new);
        }
    }
}

fn too_long(line: Option<usize>) -> UnusableReading {
    let limit = MAX_READING_BYTES >> 10;
    let problem = format!("takes the required reading past {limit} KiB; shorten the read order");
    UnusableReading::BadReadOrder { line, problem }
}
