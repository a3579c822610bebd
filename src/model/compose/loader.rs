//! Reads a project's files, and those that they include or extend.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::node::{Merge, Node};
use super::service::{NamedFiles, Role, Service};
use super::source::Source;
use super::variables::{self, Variables};
use super::{Cause, ComposeError, Files, Place};
use crate::model::names::RepoPath;
use crate::model::{Fault, decode, yaml};

/// How many files may be included, and how many services may extend each other in a row.
const MAX_STEPS: usize = 50;

pub struct Loader<'a> {
    files: Files<'a>,
    variables: Variables,
    /// In the order in which they are merged.
    documents: Vec<Rc<Document>>,
    named_files: NamedFiles,
    opened: usize,
}

struct Document {
    path: RepoPath,
    /// The folder that its relative paths start from.
    folder: String,
    root: Node,
}

impl<'a> Loader<'a> {
    /// The paths in all of the files are relative to the first, and so is `.env`.
    pub fn load(files: Files<'a>, paths: &[(RepoPath, Place)]) -> Result<Self, ComposeError> {
        let folder = paths.first().map_or("", |(path, _)| path.parent());
        let mut loader = Self {
            files,
            variables: Variables::new(),
            documents: Vec::new(),
            named_files: NamedFiles::new(),
            opened: 0,
        };
        if let Ok(path) = format!("{folder}/.env").parse() {
            loader.variables = loader.env_file(&path)?.unwrap_or_default();
        }
        for (path, place) in paths {
            loader.add(path, folder, place)?;
        }
        Ok(loader)
    }

    pub fn service_names(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for document in &self.documents {
            for (name, definition) in document.section("services") {
                if definition.merge == Merge::Remove {
                    names.remove(name);
                } else {
                    names.insert(name.clone());
                }
            }
        }
        names
    }

    /// This reads nothing else of the service, so a fault in one that does not run stops nothing.
    pub fn is_in_a_profile(&self, name: &str) -> bool {
        let mut is_in_one = false;
        for document in &self.documents {
            let keys = document.service(name).map_or(&[][..], Node::entries);
            let Some((_, profiles)) = keys.iter().find(|(key, _)| key == "profiles") else {
                continue;
            };
            let has_items = !profiles.items().is_empty();
            is_in_one = match profiles.merge {
                Merge::Combine => is_in_one || has_items,
                Merge::Replace => has_items,
                Merge::Remove => false,
            };
        }
        is_in_one
    }

    /// Merges all that the files say of one service.
    pub fn service(&self, name: &str, role: Role) -> Result<Service, ComposeError> {
        let mut service = Service::new(name, role);
        let mut first_place = None;
        for document in &self.documents {
            let Some(definition) = document.service(name) else {
                continue;
            };
            if definition.merge != Merge::Combine {
                service = Service::new(name, role);
            }
            first_place.get_or_insert_with(|| Place::of(self.source(document), definition));
            self.apply(&mut service, document, definition, 0)?;
        }
        if let Some(place) = first_place {
            service.check(&place)?;
            service.place = Some(place);
        }
        self.add_env_files(&mut service)?;
        Ok(service)
    }

    fn add(&mut self, path: &RepoPath, folder: &str, place: &Place) -> Result<(), ComposeError> {
        self.opened += 1;
        if self.opened > MAX_STEPS {
            return Err(place.error("the files include each other; remove this `include`"));
        }
        let document = self.open(path, folder, place)?;
        for (included, place) in self.includes(&document)? {
            self.add(&included, included.parent(), &place)?;
        }
        self.add_named_files(&document)?;
        self.documents.push(document);
        Ok(())
    }

    fn includes(&self, document: &Document) -> Result<Vec<(RepoPath, Place)>, ComposeError> {
        let source = self.source(document);
        let mut paths = Vec::new();
        for item in document.root.get("include").map_or(&[][..], Node::items) {
            for name in source.texts(item.get("path").unwrap_or(item))? {
                paths.push((source.path_in_repo(item, &name)?, Place::of(source, item)));
            }
        }
        Ok(paths)
    }

    fn add_named_files(&mut self, document: &Document) -> Result<(), ComposeError> {
        for section in ["secrets", "configs"] {
            for (name, settings) in document.section(section) {
                let source = self.source(document);
                let file = source.text_at(settings, "file")?;
                if let Some(path) = file.and_then(|file| source.resolve(&file)) {
                    self.named_files
                        .insert((section.into(), name.clone()), path);
                }
            }
        }
        Ok(())
    }

    /// Applies what the definition extends, and then the definition itself.
    fn apply(
        &self,
        service: &mut Service,
        document: &Rc<Document>,
        definition: &Node,
        depth: usize,
    ) -> Result<(), ComposeError> {
        let source = self.source(document);
        if let Some(extends) = definition.get("extends") {
            let place = Place::of(source, extends);
            if depth > MAX_STEPS {
                return Err(place.error("the services extend each other; remove this `extends`"));
            }
            let mut other = document.clone();
            if let Some(file) = source.text_at(extends, "file")? {
                let path = source.path_in_repo(extends, &file)?;
                other = self.open(&path, path.parent(), &place)?;
            }
            let name = source.text_or_key(extends, "service")?;
            let Some(base) = other.service(&name) else {
                let path = &other.path;
                return Err(place.error(format!("`extends` names `{name}`, which {path} lacks")));
            };
            self.apply(service, &other, base, depth + 1)?;
        }
        service.apply(source, definition, &self.named_files)
    }

    /// `environment` outranks the files, and a later file outranks an earlier one.
    fn add_env_files(&self, service: &mut Service) -> Result<(), ComposeError> {
        let mut environment = Variables::new();
        for (path, place) in std::mem::take(&mut service.env_files) {
            match self.env_file(&path)? {
                Some(found) => environment.extend(found),
                None => service.leave_out(format!("env_file {path}"), Cause::NotCommitted, place),
            }
        }
        environment.append(&mut service.environment);
        service.environment = environment;
        Ok(())
    }

    fn env_file(&self, path: &RepoPath) -> Result<Option<Variables>, ComposeError> {
        let Some(text) = self.text_of(path)? else {
            return Ok(None);
        };
        match variables::parse_env_file(&text, &self.variables) {
            Ok(found) => Ok(Some(found)),
            Err(fault) => Err(ComposeError::new(path, fault)),
        }
    }

    /// `place` is where the file is named.
    fn open(
        &self,
        path: &RepoPath,
        folder: &str,
        place: &Place,
    ) -> Result<Rc<Document>, ComposeError> {
        let Some(text) = self.text_of(path)? else {
            let message = format!("{path} is not in the commit; commit it, or do not name it");
            return Err(place.error(message));
        };
        let in_file = |fault| ComposeError::new(path, fault);
        let mut roots: Vec<Node> = yaml::parse_all(&text).map_err(in_file)?;
        if let Some(second) = roots.get(1) {
            let message = "a second YAML document starts here; give it a file of its own";
            return Err(in_file(Fault::new(second.line, message)));
        }
        let document = Document {
            path: path.clone(),
            folder: folder.into(),
            root: roots.pop().unwrap_or_default(),
        };
        let source = self.source(&document);
        source.entries(&document.root)?;
        if let Some(services) = document.root.get("services") {
            source.entries(services)?;
        }
        Ok(Rc::new(document))
    }

    fn text_of(&self, path: &RepoPath) -> Result<Option<String>, ComposeError> {
        let in_file = |fault| ComposeError::new(path, fault);
        let Some(bytes) = (self.files)(path).map_err(in_file)? else {
            return Ok(None);
        };
        decode(&bytes).map(Some).map_err(in_file)
    }

    fn source<'d>(&'d self, document: &'d Document) -> Source<'d> {
        Source {
            path: &document.path,
            folder: &document.folder,
            variables: &self.variables,
        }
    }
}

impl Document {
    fn section(&self, name: &str) -> &[(String, Node)] {
        self.root.get(name).map_or(&[], Node::entries)
    }

    fn service(&self, name: &str) -> Option<&Node> {
        let (_, definition) = self
            .section("services")
            .iter()
            .find(|(key, _)| key == name)?;
        Some(definition)
    }
}
