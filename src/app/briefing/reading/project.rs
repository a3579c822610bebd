//! The reading of a run in a project: the control repo's read order, then the project's `reading`,
//! and then the project's own rules files.

use std::collections::HashSet;

use anyhow::{Result, anyhow};

use super::expand::expand;
use super::reader::Reader;
use super::{Document, Gathered, ReadingSource};
use crate::app::projects::ProjectStart;
use crate::git::Repo;
use crate::model::entrypoint::Need;
use crate::model::layout;
use crate::model::names::{Name, RepoPath, Sha};
use crate::model::project::ProjectId;

/// The control repo's folders that hold the work of every client.
const SHARED_WORK: [&str; 3] = [layout::HANDOFFS, layout::PLANS, layout::DELIVERIES];

pub struct ProjectReading {
    pub of_control_repo: Vec<Document>,
    /// How many documents of the read order belong to other work.
    pub withheld: usize,
    pub of_project: Gathered,
}

/// A project's `reading`. The inner error says why its tasks must wait.
pub fn gather_for_project(
    repo: &Repo,
    source: ReadingSource<'_>,
    project: &Name,
) -> Result<Result<Gathered, String>> {
    let names = &source.config.require_project(project)?.reading;
    let gathered = Reader::new(repo, source).read_named(names)?;
    Ok(gathered.map_err(|cause| {
        format!("{project}'s `reading` names {cause}; mend that, or take it out of `reading`")
    }))
}

impl ProjectReading {
    pub fn gather(
        repo: &Repo,
        source: ReadingSource<'_>,
        agent: &Name,
        project: &ProjectStart,
    ) -> Result<Self> {
        let id = &project.run.id;
        let own = gather_for_project(repo, source, &id.name)?.map_err(|cause| anyhow!(cause))?;
        let own_blobs: HashSet<Sha> = own.documents.iter().map(|own| own.blob).collect();
        let others = reading_of_hidden_projects(repo, source, id)?;

        // Agents write `shared` for all of the work, so it may tell of any client.
        let is_of_other_work = |path: &RepoPath, blob: Sha| {
            let mut folders = SHARED_WORK.iter();
            let is_shared = source.config.shared.matches(path)
                || folders.any(|folder| layout::is_within(path, folder));
            !own_blobs.contains(&blob) && (is_shared || others.contains(&blob))
        };
        let reader = Reader::new(repo, source).withholding(&is_of_other_work);
        let read_order = reader.read(agent)?.map_err(|cause| anyhow!(cause))?;
        let withheld = read_order.withheld;
        let mut documents = read_order.documents;
        documents.retain(|document| !own_blobs.contains(&document.blob));
        documents.extend(own.documents);

        let mirror = &project.mirror;
        let rules_source = ReadingSource {
            name: &mirror.branch,
            tree: mirror.tree_of(mirror.head)?,
            config: &project.config,
        };
        Ok(Self {
            of_control_repo: documents,
            withheld,
            of_project: Reader::new(mirror, rules_source).read_rules()?,
        })
    }
}

/// The blobs, so that a document is known under whatever path a link gives it.
fn reading_of_hidden_projects(
    repo: &Repo,
    source: ReadingSource<'_>,
    own: &ProjectId,
) -> Result<HashSet<Sha>> {
    let mut blobs = HashSet::new();
    for project in source.config.hidden_from(&own.name) {
        for item in project.reading.iter() {
            let paths = expand(repo, source.tree, item, Need::Required)?;
            for path in paths.unwrap_or_default() {
                blobs.extend(repo.follow(source.tree, &path)?);
            }
        }
    }
    Ok(blobs)
}
